#include <algorithm>

#include "ops/attention/attention_builder.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"

// What ONNX Runtime's model builder writes for decoders with recurrent layers or with positions in images.
namespace sardonyx {
namespace {

using namespace formula;

class CausalConvWithState final : public CompositeOp {
 public:
  explicit CausalConvWithState(AttributeReader& attributes)
      : is_channels_last_(attributes.get<bool>("channels_last", false)),
        attributes_(pass_on(attributes, {"activation", "dilation"})) {
    require_default(attributes, "ndim", 1);
    require_default(attributes, "state_channels_last", -1);
    for (const char* name :
         {"input_channel_offset", "input_channels", "state_length", "state_update_capacity", "state_window"})
      require_default(attributes, name, 0);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wires operands = {inputs[kInput], inputs[kWeights], inputs.optional(kBias), inputs.optional(kPast)};
    if (!is_channels_last_) return builder.add_many("CausalConvWithState", operands, attributes_, 2);

    // The channels may lie along several axes.
    Wire* channels = builder.add("Shape", {inputs[kInput]}, {{"start", 2}});
    Wire* copied = builder.ints({0, 0});
    Wire* flat = concat(builder, {copied, length(builder, inputs[kWeights], 0)}, 0);
    for (const Input i : {kInput, kPast}) {
      if (operands[i])
        operands[i] = builder.transpose(builder.add("Reshape", {operands[i], flat}), {0, 2, 1});
    }
    Wires results = builder.add_many("CausalConvWithState", operands, attributes_, 2);
    for (Wire*& result : results) {
      result = builder.add("Reshape",
                           {builder.transpose(result, {0, 2, 1}), concat(builder, {copied, channels}, 0)});
    }
    return results;
  }

 private:
  enum Input : uint8_t { kInput, kWeights, kBias, kPast };

  bool is_channels_last_;
  Attributes attributes_;
};

/// Unlike the standard's, it may have fewer heads in the query or the key than it has states.
class LinearAttention final : public CompositeOp {
 public:
  explicit LinearAttention(AttributeReader& attributes)
      : query_heads_(read_head_count(attributes, "q_num_heads")),
        states_(read_head_count(attributes, "kv_num_heads")),
        rule_(attributes.get<std::string>("update_rule", "gated_delta")),
        scale_(attributes.get<float>("scale", 0)) {
    attributes.ignore("chunk_size");
    require_default(attributes, "state_window", 0);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    require(inputs.shape(kQuery).size() == 3 && inputs.shape(kKey).size() == 3,
            "the query and the key must have the shape [batch, position, hidden]");
    const int64_t features = inputs.shape(kQuery)[2].value() / query_heads_;
    require(features > 0, "the heads have no features");
    const int64_t output_heads = std::max(query_heads_, states_);
    Wire* query = repeat_heads(builder, inputs[kQuery], features, output_heads);
    Wire* key = repeat_heads(builder, inputs[kKey], features, states_);
    return builder.add_many(
        "LinearAttention",
        {query, key, inputs[kValue], inputs.optional(kPast),
         rule_.starts_with("gated") ? inputs[kDecay] : nullptr,
         rule_.ends_with("delta") ? inputs[kBeta] : nullptr},
        {{"q_num_heads", output_heads}, {"kv_num_heads", states_}, {"update_rule", rule_}, {"scale", scale_}},
        2);
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta };

  static Wire* repeat_heads(Builder& builder, Wire* input, int64_t features, int64_t wanted) {
    const int64_t heads = shape_of(input)[2].value() / features;
    if (heads == wanted) return input;
    require(heads > 0 && wanted % heads == 0, "{} heads cannot be shared among {}", heads, wanted);
    Wire* apart = builder.reshape(input, {0, 0, heads, 1, features});
    return builder.reshape(builder.add("Expand", {apart, builder.ints({wanted / heads, 1})}),
                           {0, 0, element_count(Shape{wanted, features})});
  }

  int64_t query_heads_;
  int64_t states_;
  std::string rule_;
  float scale_;
};

class LinearAttentionGate final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* rate = builder.add("Softplus", {plus(builder, widen(builder, inputs[kDecay]), inputs[kBias])});
    Wire* decay = builder.cast(builder.add("Mul", {rate, inputs[kScale]}), inputs.dtype(kDecay));
    return {decay, inputs.optional(kUpdate) ? builder.add("Sigmoid", {inputs[kUpdate]}) : nullptr};
  }

 private:
  enum Input : uint8_t { kDecay, kBias, kScale, kUpdate };
};

class GatedRmsNorm final : public CompositeOp {
 public:
  explicit GatedRmsNorm(AttributeReader& attributes)
      : epsilon_(attributes.get<float>("epsilon", 1e-5F)),
        activation_(attributes.choice<const char*>(
            "activation", {{"silu", "Swish"}, {"swish", "Swish"}, {"sigmoid", "Sigmoid"}})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* rows = concat(builder, {builder.ints({-1}), length(builder, inputs[kGain], 0)}, 0);
    Wire* groups = builder.add("Reshape", {widen(builder, inputs[kInput]), rows});
    Wire* normal =
        builder.add("RMSNormalization", {groups, widen(builder, inputs[kGain])}, {{"epsilon", epsilon_}});
    normal = builder.add("Reshape", {normal, builder.add("Shape", {inputs[kInput]})}, {{"allowzero", 1}});
    Wire* gate = builder.add(activation_, {widen(builder, inputs[kGate])});
    return {builder.cast(builder.add("Mul", {normal, gate}), inputs.dtype(kInput))};
  }

 private:
  enum Input : uint8_t { kInput, kGain, kGate };

  float epsilon_;
  const char* activation_;
};

class GatedAdd final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    refuse_if(inputs.optional(3) != nullptr, "the input 'gate_weight'");
    return {plus(builder, inputs[0], builder.add("Mul", {inputs[1], inputs[2]}))};
  }
};

class ScaledSilu final : public CompositeOp {
 public:
  explicit ScaledSilu(AttributeReader& attributes) : alpha_(attributes.get<float>("alpha", 1)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* input = widen(builder, inputs[0]);
    Wire* scaled = inputs.optional(1)
                       ? builder.add("Mul", {input, builder.reshape(widen(builder, inputs[1]), {})})
                       : times(builder, input, alpha_);
    return {builder.cast(builder.add("Swish", {scaled}), inputs.dtype(0))};
  }

 private:
  float alpha_;
};

/// A token has three positions, in time, height and width, and each angle follows one of them.
class MRotaryEmbedding final : public CompositeOp {
 public:
  explicit MRotaryEmbedding(AttributeReader& attributes)
      : sections_(attributes.get<Ints>("mrope_section")),
        alternates_(attributes.get<bool>("mrope_layout", false)),
        scale_(attributes.get<float>("scale", 1)),
        attributes_(pass_on(attributes, {"interleaved", "num_heads", "rotary_embedding_dim"})) {
    require(sections_.size() == 3 &&
                std::ranges::all_of(sections_, [](int64_t n) { return n >= 0 && n <= kMostAngles; }),
            "the attribute 'mrope_section' is {}, but must be three lengths up to {}", sections_,
            kMostAngles);
    // Each token has its own positions either way.
    attributes.ignore("is_packed_batching");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const int64_t angles = sections_[0] + sections_[1] + sections_[2];
    require(angles > 0 && may_equal(inputs.shape(kCosines), Dims{Dim::unknown(), angles}),
            "the sections have {} angles, but cos_cache has the shape {}", angles, inputs.shape(kCosines));
    const auto look_up = [&](Input table) {
      Wire* all = builder.add("Gather", {inputs[table], inputs[kPositions]});
      Wire* chosen = pick(builder, all, 0, 0);
      for (const int64_t stream : {1, 2}) {
        chosen = builder.add(
            "Where", {builder.constant(followers(stream, angles)), pick(builder, all, 0, stream), chosen});
      }
      return times(builder, chosen, scale_);
    };
    return {
        builder.add("RotaryEmbedding", {inputs[kInput], look_up(kCosines), look_up(kSines)}, attributes_)};
  }

 private:
  enum Input : uint8_t { kInput, kPositions, kCosines, kSines };
  static constexpr int64_t kMostAngles = 1 << 16;

  /// Which angles follow the height (1) or the width (2).
  Tensor followers(int64_t stream, int64_t angles) const {
    const int64_t first = stream == 1 ? sections_[0] : sections_[0] + sections_[1];
    Tensor follows(DType::kBool, {angles});
    for (int64_t i = 0; i < angles; ++i) {
      follows.data<bool>()[i] = alternates_ ? i % 3 == stream && i / 3 < sections_[stream]
                                            : i >= first && i - first < sections_[stream];
    }
    return follows;
  }

  Ints sections_;
  bool alternates_;
  float scale_;
  Attributes attributes_;
};

const OpRegistration kRegistration{
    {"CausalConvWithState", make_op<CausalConvWithState>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"GatedAdd", make_op<GatedAdd>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"GatedRMSNorm", make_op<GatedRmsNorm>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"LinearAttention", make_op<LinearAttention>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"LinearAttentionGate", make_op<LinearAttentionGate>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"MRotaryEmbedding", make_op<MRotaryEmbedding>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"ScaledSiLU", make_op<ScaledSilu>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
