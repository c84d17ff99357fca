#include "base/convert.h"
#include "ops/attention/attention_builder.h"
#include "ops/attention/rotate_heads.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"
#include "ops/microsoft/caches.h"

// ONNX Runtime's attention for decoders, and the rotation that goes with it.
namespace sardonyx {
namespace {

using namespace formula;
using Stage = AttentionCall::Stage;

/// [start, query] positions that count up from each of `starts`.
Wire* positions_from(Builder& builder, Wire* starts, Wire* count) {
  return builder.add("Add", {builder.reshape(starts, {-1, 1}), positions(builder, count)});
}

class RotaryEmbedding final : public CompositeOp {
 public:
  explicit RotaryEmbedding(AttributeReader& attributes)
      : heads_(attributes.get<int64_t>("num_heads", 0)),
        rotated_(attributes.get<int64_t>("rotary_embedding_dim", 0)),
        is_interleaved_(attributes.get<bool>("interleaved", false)) {
    // ONNX Runtime does not apply it.
    attributes.ignore("scale");
    // Each token has its own position either way.
    attributes.ignore("is_packed_batching");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* places = inputs[kPositions];
    if (inputs.shape(kPositions).size() < 2)
      places = positions_from(builder, places, length(builder, inputs[kInput], -2));
    int64_t heads = heads_;
    if (rotated_ == 0 && inputs.shape(kInput).size() == 3) {
      require(inputs.shape(kCosines).size() == 2, "cos_cache must be a matrix");
      heads = floor_div(inputs.shape(kInput).back(), inputs.shape(kCosines).back() * 2).value();
    }
    return {builder.add("RotaryEmbedding", {inputs[kInput], inputs[kCosines], inputs[kSines], places},
                        {{"rotary_embedding_dim", rotated_},
                         {"interleaved", int64_t{is_interleaved_}},
                         {"num_heads", heads}})};
  }

 private:
  enum Input : uint8_t { kInput, kPositions, kCosines, kSines };

  int64_t heads_;
  int64_t rotated_;
  bool is_interleaved_;
};

class GroupQueryAttention final : public CompositeOp {
 public:
  explicit GroupQueryAttention(AttributeReader& attributes)
      : query_heads_(read_head_count(attributes, "num_heads")),
        key_heads_(read_head_count(attributes, "kv_num_heads")),
        rotates_(attributes.get<bool>("do_rotary", false)),
        is_interleaved_(attributes.get<bool>("rotary_interleaved", false)),
        is_smooth_(attributes.get<int64_t>("smooth_softmax", 0) == 1),
        slides_(attributes.get<bool>("sliding_window_cache", false)),
        shown_scores_(attributes.get<int64_t>("qk_output", 0)),
        key_coding_(attributes, "k_quant_type", key_heads_),
        value_coding_(attributes, "v_quant_type", key_heads_) {
    settings_.scale = read_scale(attributes);
    settings_.softcap = std::max(attributes.get<float>("softcap", 0), 0.0F);
    if (attributes.get<bool>("causal", true)) settings_.keys_after = 0;
    const auto window = attributes.get<int64_t>("local_window_size", -1);
    require(window != 0, "the attribute 'local_window_size' is 0, which leaves nothing to attend to");
    if (window > 0) settings_.keys_before = window - 1;
    require(!slides_ || window > 0, "'sliding_window_cache' needs a 'local_window_size'");
    require(shown_scores_ >= 0 && shown_scores_ <= 2,
            "the attribute 'qk_output' is {}, but must be 0, 1 or 2", shown_scores_);
    refuse_if(slides_ && shown_scores_ != 0, "'qk_output' with 'sliding_window_cache'");
    // These only qualify what is refused.
    for (const char* name : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}) attributes.ignore(name);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    refuse_if(inputs.optional(kQueryNorm) || inputs.optional(kKeyNorm), "normalising the query and key");
    AttentionCall call{.settings = settings_};
    const auto integers = [&](Input input) {
      return builder.reshape(builder.cast(inputs[input], DType::kInt64), {-1});
    };
    Wire* total = integers(kTotalLength);
    Wire* queries = length(builder, inputs[kQuery], 1);
    call.key_counts = builder.add("Add", {integers(kLastKeys), builder.ints({1})});
    // A prompt that is padded on the right has fewer keys than queries.
    Wire* fresh = inputs.optional(kQueryCounts) ? integers(kQueryCounts)
                                                : builder.add("Min", {queries, call.key_counts});
    call.query_starts = builder.add("Sub", {call.key_counts, fresh});
    Wire* places = rotates_ ? find_positions(builder, inputs, call.query_starts, queries, total) : nullptr;
    call.bias = inputs.optional(kScoreBias);
    std::optional<SlidingCache> window;
    if (slides_) window.emplace(builder, inputs[kPastKey], *settings_.keys_before + 1, queries, call);

    const std::array<Stored, 2> stored = read_operands(builder, inputs, places, call);
    Wires caches;
    for (const Stored& part : stored) {
      caches.push_back(
          write_cache(builder, part.fresh, part.past, part.starts, window ? window->length() : total));
    }
    // Attention sees the new positions as they are stored.
    const auto read = [&](const CacheCoding& coding, Wire* cache, Input scale) {
      return coding.is_used() ? coding.decode(builder, cache, inputs[scale]) : cache;
    };
    call.key = read(key_coding_, caches[0], kKeyScale);
    call.value = read(value_coding_, caches[1], kValueScale);
    if (!window && call.bias) {
      // Measuring the written cache would keep the attention from writing it.
      Wire* past = inputs.optional(kPastKey);
      Wire* keys = past ? builder.add("Max", {length(builder, past, 2), total}) : total;
      call.bias = slice(builder, pad_to(builder, call.bias, 3, keys), 3, builder.ints({0}), keys);
    }

    const bool has_sinks = is_smooth_ || inputs.optional(kSinks);
    if (has_sinks && shown_scores_ == 0) call.settings.sinks = constant_sinks(inputs.optional(kSinks));
    const bool fuses_sinks = !call.settings.sinks.empty();
    // A sink takes all the weight of a row whose keys are masked.
    if (fuses_sinks) call.settings.undefined = FusedAttention::Undefined::kZerosIfMasked;
    Wire* weights =
        has_sinks && !fuses_sinks ? weights_with_sinks(builder, inputs.optional(kSinks), call) : nullptr;
    Wire* output = merge_heads(builder, weights ? call.mix(builder, weights) : call.attend(builder));
    Wires outputs = {builder.cast(output, inputs.dtype(kQuery))};
    // A window slides after the attention has read it, so that it can do so in place.
    for (const size_t i : {0, 1}) {
      outputs.push_back(window ? window->slide(builder, stored[i].fresh, stored[i].past, stored[i].starts)
                               : caches[i]);
    }
    if (shown_scores_ != 0) {
      Wire* scores = slice(builder, scores_to_show(builder, weights, call), 3, builder.ints({0}), total);
      outputs.push_back(builder.cast(scores, inputs.dtype(kQuery)));
    }
    return outputs;
  }

 private:
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastKeys,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kScoreBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryCounts,
  };

  /// What goes into a cache, in the form in which that is stored.
  struct Stored {
    Wire* fresh;
    Wire* past;
    Wire* starts;
  };

  /// Sets the call's query, and returns its keys and values.
  std::array<Stored, 2> read_operands(Builder& builder, const Arguments& inputs, Wire* places,
                                      AttentionCall& call) const {
    // A 16-bit float could not hold a code times its scale.
    const auto operand = [&](Input input) {
      return key_coding_.is_used() || value_coding_.is_used() ? widen(builder, inputs[input]) : inputs[input];
    };
    const bool is_packed = !inputs.optional(kKey);
    Wires arguments = {operand(kQuery), is_packed ? nullptr : operand(kKey),
                       is_packed ? nullptr : operand(kValue)};
    if (places) {
      arguments.insert(arguments.end(),
                       {widen(builder, inputs[kCosines]), widen(builder, inputs[kSines]), places});
    }
    const Wires heads = builder.add_op(
        "RotateHeads", share(new RotateHeads({query_heads_, key_heads_, is_interleaved_})), arguments, 3);
    call.query = heads[0];
    Wire* starts = call.query_starts;
    if (shape_of(heads[1])[2] != shape_of(call.query)[2]) {
      // A layer that shares another's cache brings no new positions, since they are already there.
      starts = plus(builder, starts,
                    builder.add("Sub", {length(builder, call.query, 2), length(builder, heads[1], 2)}));
    }
    const auto store = [&](const CacheCoding& coding, Wire* fresh, Input past, Input scale) -> Stored {
      if (coding.is_used()) return {coding.encode(builder, fresh, inputs[scale]), inputs[past], starts};
      fresh = as_cached(builder, builder.cast(fresh, inputs.dtype(kQuery)), inputs.optional(past));
      return {fresh, inputs.optional(past), starts};
    };
    return {store(key_coding_, heads[1], kPastKey, kKeyScale),
            store(value_coding_, heads[2], kPastValue, kValueScale)};
  }

  /// The scores before the softmax, or the weights after it. Both are zero for a hidden key.
  Wire* scores_to_show(Builder& builder, Wire* weights, const AttentionCall& call) const {
    if (shown_scores_ == 2) return weights ? weights : call.scores(builder, Stage::kWeights);
    Wire* scores = call.scores(builder, Stage::kMasked);
    Wire* is_hidden = builder.add("IsInf", {scores}, {{"detect_positive", 0}});
    return builder.add("Where", {is_hidden, builder.scalar(scores->fact.dtype, 0), scores});
  }

  static Wire* find_positions(Builder& builder, const Arguments& inputs, Wire* starts, Wire* queries,
                              Wire* total) {
    Wire* given = inputs.optional(kPositions);
    if (!given) return positions_from(builder, starts, queries);
    // A first prompt counts up from the very first of them.
    Wire* counted = positions_from(builder, slice(builder, builder.reshape(given, {-1}), 0, 0, 1), queries);
    return builder.add("Where", {builder.add("Equal", {queries, total}), counted, given});
  }

  /// Empty unless each head has a finite one that is known on loading.
  std::vector<float> constant_sinks(const Wire* given) const {
    constexpr int64_t kMostHeads = 1 << 12;
    if (!given) return std::vector<float>(query_heads_ <= kMostHeads ? query_heads_ : 0);
    if (!given->constant() || !is_float(given->fact.dtype) || given->constant()->size() != query_heads_)
      return {};
    const Tensor floats = converted(*given->constant(), DType::kFloat32);
    const std::span<const float> sinks = floats.values<float>();
    if (!std::ranges::all_of(sinks, [](float sink) { return std::isfinite(sink); })) return {};
    return {sinks.begin(), sinks.end()};
  }

  /// A sink is one more score for each head, by default zero, whose share of the weights is thrown away.
  static Wire* weights_with_sinks(Builder& builder, Wire* sinks, const AttentionCall& call) {
    Wire* scores = call.scores(builder, Stage::kMasked);
    const DType dtype = scores->fact.dtype;
    sinks = sinks ? builder.reshape(builder.cast(sinks, dtype), {-1, 1, 1}) : builder.scalar(dtype, 0);
    Wire* column = concat(builder, {builder.add("Shape", {scores}, {{"end", 3}}), builder.ints({1})}, 0);
    Wire* weights =
        builder.add("Softmax", {concat(builder, {scores, builder.add("Expand", {sinks, column})}, 3)});
    return slice(builder, weights, 3, 0, -1);
  }

  int64_t query_heads_;
  int64_t key_heads_;
  bool rotates_;
  bool is_interleaved_;
  bool is_smooth_;
  bool slides_;
  int64_t shown_scores_;
  CacheCoding key_coding_;
  CacheCoding value_coding_;
  FusedAttention::Settings settings_;
};

const OpRegistration kRegistration{
    {"GroupQueryAttention", make_op<GroupQueryAttention>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"RotaryEmbedding", make_op<RotaryEmbedding>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
