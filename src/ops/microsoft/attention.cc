#include "ops/attention/attention_builder.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/linear/quantized_formulas.h"
#include "ops/microsoft/attributes.h"
#include "ops/microsoft/caches.h"

// ONNX Runtime's attention operators, lowered onto FusedAttention.
namespace sardonyx {
namespace {

using namespace formula;
using Stage = AttentionCall::Stage;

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
    call.key = concat(builder, {past_key, as_cached(builder, call.key, past_key)}, 2);
    call.value = concat(builder, {past_value, as_cached(builder, call.value, past_value)}, 2);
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
    Wire* entries = length(builder, mask, 0);
    Wire* ends = builder.add("Reshape", {slice(builder, mask, 0, builder.ints({0}), samples), samples});
    Wire* last = slice(builder, mask, 0, builder.add("Sub", {entries, samples}), entries);
    Wire* starts = builder.add("Where", {builder.add("Equal", {entries, twice}), last, builder.ints({0})});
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

class MultiHeadAttention : public PaddedAttention {
 public:
  explicit MultiHeadAttention(AttributeReader& attributes) : PaddedAttention(attributes) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    AttentionCall call = new_call();
    read_operands(builder, inputs, call);
    const bool may_have_more_keys = shape_of(call.query).at(2) != shape_of(call.key).at(2);
    const Wires caches = use_caches(builder, inputs, call);
    if (call.settings.keys_after && may_have_more_keys) {
      // A lone query is taken to come after all the keys.
      Wire* is_lone = builder.add("Equal", {length(builder, call.query, 2), builder.ints({1})});
      call.query_starts = builder.add("Where", {is_lone, length(builder, call.key, 2),
                                                call.query_starts ? call.query_starts : builder.ints({0})});
    }
    Wire* mask = inputs.optional(kMask);
    Wire* bias = inputs.optional(kScoreBias);
    if (call.key_counts) {
      // The masks cover only the rows in use.
      Wire* capacity = length(builder, call.key, 2);
      if (mask && shape_of(mask).size() > 1) mask = pad_to(builder, mask, -1, capacity);
      if (bias) bias = pad_to(builder, bias, -1, capacity);
    }
    add_masks(builder, mask, bias, call);
    Wires outputs = {merge_heads(builder, call.attend(builder)), caches[0], caches[1]};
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

  /// Gives the call all its keys and values, and returns the two present caches.
  static Wires use_caches(Builder& builder, const Arguments& inputs, AttentionCall& call) {
    if (!inputs.optional(kPastKey) && !inputs.optional(kPastValue)) return {call.key, call.value};
    if (inputs.optional(kPastLength)) {
      Wires buffers =
          write_into_buffers(builder, {inputs[kPastKey], inputs[kPastValue]}, inputs[kPastLength], call);
      const bool shows_scores = inputs.output_count() > 3;
      if (inputs.optional(kBeams) || shows_scores) keep_rows_in_use(builder, inputs.optional(kBeams), call);
      return buffers;
    }
    add_past(builder, inputs[kPastKey], inputs[kPastValue], call);
    return {call.key, call.value};
  }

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

/// MultiHeadAttention for one new token, with its inputs in another order.
class DecoderMaskedMultiHeadAttention final : public MultiHeadAttention {
 public:
  explicit DecoderMaskedMultiHeadAttention(AttributeReader& attributes) : MultiHeadAttention(attributes) {
    // The node's inputs and outputs say the same.
    attributes.ignore("past_present_share_buffer");
    attributes.ignore("output_qk");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    // Input 8 is the number of beams, which the shape of input 9 gives too.
    Wires reordered;
    for (const size_t index : {0, 1, 2, 10, 3, 4, 5, 6, 7, 9}) reordered.push_back(inputs.optional(index));
    return MultiHeadAttention::expand(builder, {reordered, inputs.output_count()});
  }
};

const OpRegistration kRegistration{
    {"DecoderMaskedMultiHeadAttention",
     make_op<DecoderMaskedMultiHeadAttention>,
     {PrecisionRole::kPrecise},
     kMicrosoftDomain},
    {"Attention", make_op<Attention>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"MultiHeadAttention", make_op<MultiHeadAttention>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QAttention", make_op<QAttention>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
