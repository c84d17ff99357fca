#include "ops/attention/lowering.h"
#include "ops/attention/rotate_and_cache.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/quantize/formulas.h"

// ONNX Runtime's attention operators, lowered onto FusedAttention.
namespace sardonyx {
namespace {

using namespace formula;
using Stage = AttentionCall::Stage;

void refuse_if(bool is_used, std::string_view feature) {
  if (is_used) fail(ErrorCode::kNotImplemented, "{} is not supported", feature);
}

/// Zero stands for the default.
std::optional<double> read_scale(AttributeReader& attributes) {
  const auto scale = attributes.get<float>("scale", 0);
  return scale == 0 ? std::nullopt : std::optional<double>(scale);
}

/// Takes Q, K and V from [batch, position, hidden], where they lie side by side in heads of one size.
void unpack(Builder& builder, Wire* packed, int64_t query_heads, int64_t key_heads, AttentionCall& call) {
  Wire* heads = split_heads(builder, packed, query_heads + 2 * key_heads);
  call.query = slice(builder, heads, 1, 0, query_heads);
  call.key = slice(builder, heads, 1, query_heads, query_heads + key_heads);
  call.value = slice(builder, heads, 1, query_heads + key_heads, query_heads + 2 * key_heads);
}

/// What Attention and MultiHeadAttention have in common.
class PaddedAttention : public CompositeOp {
 protected:
  explicit PaddedAttention(AttributeReader& attributes)
      : heads_(read_head_count(attributes, "num_heads")),
        penalty_(attributes.get<float>("mask_filter_value", -10000)) {
    settings_.scale = read_scale(attributes);
    if (attributes.get<bool>("unidirectional", false)) settings_.keys_after = 0;
  }

  int64_t heads() const { return heads_; }
  AttentionCall new_call() const { return {.settings = settings_}; }

  static void add_past(Builder& builder, Wire* past_key, Wire* past_value, AttentionCall& call) {
    call.key = concat(builder, {past_key, call.key}, 2);
    call.value = concat(builder, {past_value, call.value}, 2);
    call.query_starts = length(builder, past_key, 2);
  }

  /// Padding is not hidden but penalised, so a sample that is all padding attends to all of it.
  void add_masks(Builder& builder, Wire* mask, Wire* bias, AttentionCall& call) const {
    call.bias = bias;
    if (!mask) return;
    const DType dtype = working_type(call.query->fact.dtype);
    Wire* is_token = find_tokens(builder, builder.cast(mask, DType::kInt64), call);
    call.bias = plus(
        builder, builder.add("Where", {is_token, builder.scalar(dtype, 0), builder.scalar(dtype, penalty_)}),
        bias);
  }

 private:
  static Wire* find_tokens(Builder& builder, Wire* mask, const AttentionCall& call) {
    const size_t rank = shape_of(mask).size();
    refuse_if(rank < 1 || rank > 3, format_text("a mask of rank {}", rank));
    if (rank > 1)
      return unsqueeze(builder, builder.add("Greater", {mask, builder.ints({0})}),
                       rank == 2 ? Ints{1, 2} : Ints{1});

    // A vector holds each sample's end, and if it is exactly twice as long as the batch, then each one's
    // start.
    Wire* samples = length(builder, call.query, 0);
    Wire* twice = builder.add("Add", {samples, samples});
    Wire* has_starts = builder.add("Equal", {length(builder, mask, 0), twice});
    Wire* ends = slice(builder, mask, 0, builder.ints({0}), samples);
    Wire* starts = builder.add(
        "Where",
        {has_starts, slice(builder, concat(builder, {mask, mask}, 0), 0, samples, twice), builder.ints({0})});
    Wire* keys = positions(builder, length(builder, call.key, 2));
    return builder.add("And", {builder.add("GreaterOrEqual", {keys, unsqueeze(builder, starts, {1, 2, 3})}),
                               builder.add("Less", {keys, unsqueeze(builder, ends, {1, 2, 3})})});
  }

  int64_t heads_;
  float penalty_;
  FusedAttention::Settings settings_;
};

class Attention : public PaddedAttention {
 public:
  explicit Attention(AttributeReader& attributes)
      : PaddedAttention(attributes), widths_(attributes.get<Ints>("qkv_hidden_sizes", {})) {
    require(widths_.empty() || widths_.size() == 3,
            "the attribute 'qkv_hidden_sizes' must have three elements");
    refuse_if(attributes.get<bool>("do_rotary", false), "do_rotary");
    refuse_if(attributes.get<bool>("past_present_share_buffer", false), "past_present_share_buffer");
    attributes.ignore("rotary_embedding_dim");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return attend(builder, builder.add("MatMul", {inputs[kInput], inputs[kWeights]}), inputs);
  }

 protected:
  enum Input : uint8_t { kInput, kWeights, kBias, kMask, kPast, kScoreBias };

  /// `product` is that of the input and the weights.
  Wires attend(Builder& builder, Wire* product, const Arguments& inputs) const {
    Wire* packed = plus(builder, product, inputs.optional(kBias));
    AttentionCall call = new_call();
    if (widths_.empty() || (widths_[0] == widths_[1] && widths_[1] == widths_[2])) {
      unpack(builder, packed, heads(), heads(), call);
    } else {
      const Wires parts = builder.add_many("Split", {packed, builder.ints(widths_)}, {{"axis", 2}}, 3);
      call.query = split_heads(builder, parts[0], heads());
      call.key = split_heads(builder, parts[1], heads());
      call.value = split_heads(builder, parts[2], heads());
    }
    if (Wire* past = inputs.optional(kPast))
      add_past(builder, pick(builder, past, 0, 0), pick(builder, past, 0, 1), call);
    add_masks(builder, inputs.optional(kMask), inputs.optional(kScoreBias), call);
    Wire* output = merge_heads(builder, call.attend(builder));
    if (inputs.output_count() < 2) return {output};
    return {output,
            concat(builder, {unsqueeze(builder, call.key, {0}), unsqueeze(builder, call.value, {0})}, 0)};
  }

 private:
  Ints widths_;
};

class QAttention final : public Attention {
 public:
  using Attention::Attention;

  void infer(ShapeContext& context) const override {
    for (const size_t output : {0, 1}) context.set_dtype(output, context.dtype(kBias));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* sums = builder.add("MatMulInteger", {inputs[kInput], inputs[kWeights], inputs.optional(kInputZero),
                                               inputs.optional(kWeightZero)});
    Wire* product = scaled_sums(builder, sums, inputs[kInputScale], inputs[kWeightScale]);
    return attend(builder, builder.cast(product, inputs.dtype(kBias)),
                  {{nullptr, nullptr, inputs[kBias], inputs.optional(kMaskIndex), inputs.optional(kCache)},
                   inputs.output_count()});
  }

 private:
  enum : uint8_t { kInputScale = 3, kWeightScale, kMaskIndex, kInputZero, kWeightZero, kCache };
};

class MultiHeadAttention final : public PaddedAttention {
 public:
  explicit MultiHeadAttention(AttributeReader& attributes) : PaddedAttention(attributes) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    refuse_if(inputs.optional(kPastLength) || inputs.optional(kBeams), "a cache that past and present share");
    AttentionCall call = new_call();
    read_operands(builder, inputs, call);
    if (inputs.optional(kPastKey) || inputs.optional(kPastValue)) {
      add_past(builder, inputs[kPastKey], inputs[kPastValue], call);
    } else if (call.settings.keys_after) {
      // A lone query is taken to come after all the keys.
      Wire* is_lone = builder.add("Equal", {length(builder, call.query, 2), builder.ints({1})});
      call.query_starts = builder.add("Where", {is_lone, length(builder, call.key, 2), builder.ints({0})});
    }
    add_masks(builder, inputs.optional(kMask), inputs.optional(kScoreBias), call);
    Wires outputs = {merge_heads(builder, call.attend(builder)), call.key, call.value};
    if (inputs.output_count() > 3)
      outputs.push_back(builder.cast(call.scores(builder, Stage::kMasked), inputs.dtype(kQuery)));
    return outputs;
  }

 private:
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kBias,
    kMask,
    kScoreBias,
    kPastKey,
    kPastValue,
    kPastLength,
    kBeams
  };

  void read_operands(Builder& builder, const Arguments& inputs, AttentionCall& call) const {
    // A tensor of rank 5 is [batch, position, head, operand, feature].
    const auto unpacked = [&](Input input, int64_t index) {
      return merge_features(builder, pick(builder, inputs[input], 3, index));
    };
    Wires operands = {inputs[kQuery], inputs.optional(kKey), inputs.optional(kValue)};
    if (inputs.shape(kQuery).size() == 5) {
      operands = {unpacked(kQuery, 0), unpacked(kQuery, 1), unpacked(kQuery, 2)};
    } else if (inputs.shape(kKey).size() == 5) {
      operands = {inputs[kQuery], unpacked(kKey, 0), unpacked(kKey, 1)};
    }
    require(operands[kValue] != nullptr, "the value is required");

    Wire* bias_begin = builder.ints({0});
    for (Wire*& operand : operands) {
      // A key or value of rank 4 comes from a cache, so it has its heads apart and its bias added.
      if (shape_of(operand).size() == 4) continue;
      if (Wire* bias = inputs.optional(kBias)) {
        Wire* bias_end = builder.add("Add", {bias_begin, length(builder, operand, -1)});
        operand =
            plus(builder, operand, slice(builder, bias, 0, std::exchange(bias_begin, bias_end), bias_end));
      }
      operand = split_heads(builder, operand, heads());
    }
    call.query = operands[kQuery];
    call.key = operands[kKey];
    call.value = operands[kValue];
  }
};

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
    refuse_if(attributes.get<float>("scale", 1) != 1, "a scale other than 1");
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
        is_smooth_(attributes.get<int64_t>("smooth_softmax", 0) == 1) {
    settings_.scale = read_scale(attributes);
    settings_.softcap = std::max(attributes.get<float>("softcap", 0), 0.0F);
    if (attributes.get<bool>("causal", true)) settings_.keys_after = 0;
    const auto window = attributes.get<int64_t>("local_window_size", -1);
    require(window != 0, "the attribute 'local_window_size' is 0, which leaves nothing to attend to");
    if (window > 0) settings_.keys_before = window - 1;

    refuse_if(attributes.get<bool>("sliding_window_cache", false), "sliding_window_cache");
    refuse_if(attributes.get<bool>("qk_output", false), "qk_output");
    for (const char* name : {"k_quant_type", "v_quant_type"})
      refuse_if(attributes.get<std::string>(name, "NONE") != "NONE", "a quantised cache");
    // These only qualify what is refused.
    for (const char* name : {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"})
      attributes.ignore(name);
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
    Wires arguments = {inputs[kQuery],
                       inputs.optional(kKey),
                       inputs.optional(kKey) ? inputs[kValue] : nullptr,
                       inputs.optional(kPastKey),
                       inputs.optional(kPastValue),
                       call.query_starts,
                       total};
    if (rotates_) {
      arguments.insert(arguments.end(), {inputs[kCosines], inputs[kSines],
                                         find_positions(builder, inputs, call.query_starts, queries, total)});
    }
    const Wires heads =
        builder.add_op("RotateAndCache",
                       share(new RotateAndCache({query_heads_, key_heads_, is_interleaved_})), arguments, 3);
    call.query = heads[0];
    call.key = heads[1];
    call.value = heads[2];
    if (Wire* bias = inputs.optional(kScoreBias)) {
      Wire* keys = length(builder, call.key, 2);
      call.bias = slice(builder, pad_to(builder, bias, 3, keys), 3, builder.ints({0}), keys);
    }
    const bool has_sinks = is_smooth_ || inputs.optional(kSinks);
    Wire* output =
        has_sinks ? attend_with_sinks(builder, inputs.optional(kSinks), call) : call.attend(builder);
    return {merge_heads(builder, output), call.key, call.value};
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

  static Wire* find_positions(Builder& builder, const Arguments& inputs, Wire* starts, Wire* queries,
                              Wire* total) {
    Wire* given = inputs.optional(kPositions);
    if (!given) return positions_from(builder, starts, queries);
    // A first prompt counts up from the very first of them.
    Wire* counted = positions_from(builder, slice(builder, builder.reshape(given, {-1}), 0, 0, 1), queries);
    return builder.add("Where", {builder.add("Equal", {queries, total}), counted, given});
  }

  /// A sink is one more score for each head, by default zero, whose share of the weights is thrown away.
  static Wire* attend_with_sinks(Builder& builder, Wire* sinks, const AttentionCall& call) {
    Wire* scores = call.scores(builder, Stage::kMasked);
    const DType dtype = scores->fact.dtype;
    sinks = sinks ? builder.reshape(builder.cast(sinks, dtype), {-1, 1, 1}) : builder.scalar(dtype, 0);
    Wire* column = concat(builder, {builder.add("Shape", {scores}, {{"end", 3}}), builder.ints({1})}, 0);
    Wire* weights =
        builder.add("Softmax", {concat(builder, {scores, builder.add("Expand", {sinks, column})}, 3)});
    return call.mix(builder, slice(builder, weights, 3, 0, -1));
  }

  int64_t query_heads_;
  int64_t key_heads_;
  bool rotates_;
  bool is_interleaved_;
  bool is_smooth_;
  FusedAttention::Settings settings_;
};

const OpRegistration kRegistration{
    {"Attention", make_op<Attention>, kMicrosoftDomain},
    {"MultiHeadAttention", make_op<MultiHeadAttention>, kMicrosoftDomain},
    {"GroupQueryAttention", make_op<GroupQueryAttention>, kMicrosoftDomain},
    {"QAttention", make_op<QAttention>, kMicrosoftDomain},
    {"RotaryEmbedding", make_op<RotaryEmbedding>, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
