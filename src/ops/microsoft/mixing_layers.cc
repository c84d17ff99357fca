#include <algorithm>
#include <cmath>

#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"

// Layers of language models that choose among experts, or that mix several residual streams.
namespace sardonyx {
namespace {

using namespace formula;

/// Chooses the best groups of experts, and then the best experts in those.
class MoeGroupRouter final : public CompositeOp {
 public:
  explicit MoeGroupRouter(AttributeReader& attributes)
      : chosen_(attributes.get<int64_t>("top_k")),
        groups_(attributes.get<int64_t>("n_group", 1)),
        chosen_groups_(attributes.get<int64_t>("topk_group", 1)),
        voters_(attributes.get<int64_t>("group_topk", 2)),
        sentinel_(attributes.get<float>("router_sentinel", -10000)) {
    require(std::min({chosen_, groups_, chosen_groups_, voters_}) > 0,
            "the attributes 'top_k', 'n_group', 'topk_group' and 'group_topk' must be positive");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    require(inputs.shape(kBias).size() == 1, "expert_bias must have rank 1");
    const int64_t experts = inputs.shape(kBias)[0].value();
    require(experts > 0 && experts % groups_ == 0, "{} experts cannot form {} groups", experts, groups_);
    Wire* logits = widen(builder, inputs[kLogits]);
    if (Wire* projection = inputs.optional(kProjection))
      logits = builder.add("MatMul", {logits, builder.transpose(widen(builder, projection), {1, 0})});
    require(!shape_of(logits).empty() && may_equal(shape_of(logits).back(), experts),
            "there are {} experts, but the logits have the shape {}", experts, shape_of(logits));
    Wire* weights = builder.add("Sigmoid", {builder.reshape(logits, {-1, experts})});
    Wire* scores = plus(builder, weights, inputs[kBias]);

    const auto number = [&](double value) { return builder.scalar(DType::kFloat32, value); };
    Wire* grouped = builder.reshape(scores, {0, groups_, experts / groups_});
    Wire* votes = best(builder, grouped, std::min(voters_, experts / groups_))[0];
    Wire* totals = builder.add("ReduceSum", {votes, builder.ints({-1})}, {{"keepdims", 0}});
    Wire* is_open =
        unsqueeze(builder, is_among_best(builder, totals, std::min(chosen_groups_, groups_)), {-1});
    Wire* open = builder.reshape(builder.add("Where", {is_open, grouped, number(-INFINITY)}), {0, experts});
    const int64_t candidates = std::min(chosen_groups_, groups_) * (experts / groups_);
    Wire* logarithms = builder.add("Log", {builder.add("Max", {weights, number(1e-20)})});
    Wire* routed = builder.add("Where", {is_among_best(builder, open, std::min(chosen_, candidates)),
                                         logarithms, number(sentinel_)});
    return {builder.cast(routed, inputs.dtype(kLogits)), scores, weights};
  }

 private:
  enum Input : uint8_t { kLogits, kBias, kProjection };

  static Wires best(Builder& builder, Wire* scores, int64_t count) {
    return builder.add_many("TopK", {scores, builder.ints({count})}, {}, 2);
  }

  static Wire* is_among_best(Builder& builder, Wire* scores, int64_t count) {
    const auto filled = [&](Wire* like, bool value) {
      return builder.add("Expand", {builder.scalar(DType::kBool, value), builder.add("Shape", {like})});
    };
    Wire* places = best(builder, scores, count)[1];
    return builder.add("ScatterElements", {filled(scores, false), places, filled(places, true)},
                       {{"axis", 1}});
  }

  int64_t chosen_;
  int64_t groups_;
  int64_t chosen_groups_;
  int64_t voters_;
  float sentinel_;
};

/// An operator on streams, which are [..., streams, features], or have those two axes merged.
class StreamOp : public CompositeOp {
 protected:
  explicit StreamOp(AttributeReader& attributes) : merged_(attributes.get<int64_t>("num_branches", 0)) {
    require(merged_ >= 0, "the attribute 'num_branches' is {}, but cannot be negative", merged_);
  }

  /// Input 0 with both axes, in its working type.
  Wire* streams(Builder& builder, const Arguments& inputs) const {
    const Dims& shape = inputs.shape(0);
    require(shape.size() >= (merged_ == 0 ? 2 : 1), "the input of shape {} has no axis of streams", shape);
    Wire* input = widen(builder, inputs[0]);
    return merged_ == 0 ? input : split_last_axis(builder, input, builder.ints({merged_}));
  }

  /// A gate for each stream or for each of its features, as [..., streams, 1 or features].
  static Wire* gates(Builder& builder, Wire* given, Wire* streams) {
    given = widen(builder, given);
    if (shape_of(given).size() == shape_of(streams).size()) return given;
    return split_last_axis(builder, given, length(builder, streams, -2));
  }

  /// With the shape and the type of input 0.
  static Wire* like_input(Builder& builder, Wire* result, const Arguments& inputs) {
    result = builder.add("Reshape", {result, builder.add("Shape", {inputs[0]})}, {{"allowzero", 1}});
    return builder.cast(result, inputs.dtype(0));
  }

  static Wire* split_last_axis(Builder& builder, Wire* input, Wire* parts) {
    Wire* leading = builder.add("Shape", {input}, {{"end", -1}});
    Wire* rest = builder.add("Div", {length(builder, input, -1), parts});
    return builder.add("Reshape", {input, concat(builder, {leading, parts, rest}, 0)}, {{"allowzero", 1}});
  }

 private:
  int64_t merged_;
};

/// Normalises the last axis. `gain` is null, or broadcasts to the input.
Wire* normalize_streams(Builder& builder, Wire* input, Wire* gain, float epsilon) {
  Wire* ones = builder.add("Expand", {builder.scalar(input->fact.dtype, 1), length(builder, input, -1)});
  Wire* normal = builder.add("RMSNormalization", {input, ones}, {{"epsilon", epsilon}});
  return gain ? builder.add("Mul", {normal, widen(builder, gain)}) : normal;
}

class BranchwiseRmsNorm final : public StreamOp {
 public:
  explicit BranchwiseRmsNorm(AttributeReader& attributes)
      : StreamOp(attributes), epsilon_(attributes.get<float>("epsilon", 1e-5F)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* input = streams(builder, inputs);
    Wire* gain = inputs.optional(1);
    if (gain)
      gain = builder.add("Reshape",
                         {gain, concat(builder, {builder.ints({-1}), length(builder, input, -1)}, 0)});
    return {like_input(builder, normalize_streams(builder, input, gain, epsilon_), inputs)};
  }

 private:
  float epsilon_;
};

/// A weighted sum of the streams.
class HyperConnectionPreMix final : public StreamOp {
 public:
  explicit HyperConnectionPreMix(AttributeReader& attributes)
      : StreamOp(attributes), scale_(attributes.get<float>("reduction_scale", 1)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* input = streams(builder, inputs);
    Wire* weighted = builder.add("Mul", {input, gates(builder, inputs[1], input)});
    Wire* sum = builder.add("ReduceSum", {weighted, builder.ints({-2})}, {{"keepdims", 0}});
    return {builder.cast(times(builder, sum, scale_), inputs.dtype(0))};
  }

 private:
  float scale_;
};

/// Mixes the streams with each other, and adds a share of a layer's result to each.
class HyperConnectionPostMix final : public StreamOp {
 public:
  explicit HyperConnectionPostMix(AttributeReader& attributes) : StreamOp(attributes) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* input = streams(builder, inputs);
    Wire* added = builder.add("Mul", {gates(builder, inputs[kShares], input),
                                      unsqueeze(builder, widen(builder, inputs[kResult]), {-2})});
    if (Wire* mix = inputs.optional(kMix)) {
      Ints perm = iota(std::ssize(shape_of(mix)));
      require(perm.size() >= 2, "stream_mix must hold matrices");
      std::swap(perm.end()[-1], perm.end()[-2]);
      input = builder.add("MatMul", {builder.transpose(widen(builder, mix), perm), input});
    }
    return {like_input(builder, plus(builder, input, added), inputs)};
  }

 private:
  enum Input : uint8_t { kStreams, kResult, kShares, kMix };
};

/// Gives each stream a share of a value, by how well the stream agrees with a key.
class EngramGate final : public CompositeOp {
 public:
  explicit EngramGate(AttributeReader& attributes) : epsilon_(attributes.get<float>("epsilon", 1e-5F)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const auto normal = [&](Input input, Input gain) {
      return normalize_streams(builder, widen(builder, inputs[input]), inputs[gain], epsilon_);
    };
    Wire* products = builder.add("Mul", {normal(kKey, kKeyGain), normal(kQuery, kQueryGain)});
    const DType dtype = products->fact.dtype;
    Wire* root = builder.add("Sqrt", {builder.cast(length(builder, products, -1), dtype)});
    Wire* score = builder.add("Div", {builder.add("ReduceSum", {products, builder.ints({-1})}), root});
    Wire* size = builder.add("Max", {builder.add("Abs", {score}), builder.scalar(dtype, 1e-6)});
    Wire* gate = builder.add(
        "Sigmoid", {builder.add("Mul", {builder.add("Sign", {score}), builder.add("Sqrt", {size})})});
    Wire* gated = builder.add("Mul", {gate, unsqueeze(builder, widen(builder, inputs[kValue]), {-2})});
    Wires results = {builder.cast(gated, inputs.dtype(kKey))};
    if (Wire* gain = inputs.optional(kResultGain))
      results.push_back(builder.cast(normalize_streams(builder, gated, gain, epsilon_), inputs.dtype(kKey)));
    return results;
  }

 private:
  enum Input : uint8_t { kKey, kQuery, kValue, kKeyGain, kQueryGain, kResultGain };

  float epsilon_;
};

const OpRegistration kRegistration{
    {"BranchwiseRMSNorm", make_op<BranchwiseRmsNorm>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"EngramGate", make_op<EngramGate>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"HyperConnectionPostMix", make_op<HyperConnectionPostMix>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"HyperConnectionPreMix", make_op<HyperConnectionPreMix>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"MoEGroupRouter", make_op<MoeGroupRouter>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
