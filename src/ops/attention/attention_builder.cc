#include "ops/attention/attention_builder.h"

#include <limits>

#include "ops/core/formula.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

using namespace formula;

const Ints kSwapHeadsAndPositions = {0, 2, 1, 3};
constexpr double kMasked = -std::numeric_limits<double>::infinity();

DType type_of(const AttentionCall& call) {
  const bool is_double = call.is_double || call.value->fact.dtype == DType::kFloat64;
  return is_double ? DType::kFloat64 : working_type(call.query->fact.dtype);
}

/// A key or value with one head for each of the query's.
Wire* repeat_heads(Builder& builder, Wire* input, Wire* query) {
  if (input->fact.shape && query->fact.shape && shape_of(input).at(1) == shape_of(query).at(1)) return input;
  Wire* heads = length(builder, query, 1);
  Wire* spread = builder.add("Mul", {positions(builder, heads), length(builder, input, 1)});
  return builder.add("Gather", {input, builder.add("Div", {spread, heads})}, {{"axis", 1}});
}

Wire* scaled_scores(Builder& builder, const AttentionCall& call) {
  const DType dtype = type_of(call);
  Wire* query = builder.cast(call.query, dtype);
  if (call.settings.scale) {
    query = times(builder, query, *call.settings.scale);
  } else {
    query =
        builder.add("Div", {query, builder.add("Sqrt", {builder.cast(length(builder, query, 3), dtype)})});
  }
  Wire* key = repeat_heads(builder, builder.cast(call.key, dtype), call.query);
  return builder.add("MatMul", {query, builder.transpose(key, {0, 1, 3, 2})});
}

Wire* masked_scores(Builder& builder, const AttentionCall& call, Wire* scores) {
  const auto keep_where = [&](Wire* condition, double fill) {
    scores = builder.add("Where", {condition, scores, builder.scalar(scores->fact.dtype, fill)});
  };
  if (call.keep) keep_where(call.keep, call.settings.fill);
  scores = plus(builder, scores, call.bias);

  const auto per_sample = [&](Wire* numbers) { return builder.reshape(numbers, {-1, 1, 1, 1}); };
  Wire* keys = positions(builder, length(builder, call.key, 2));
  if (call.key_counts) keep_where(builder.add("Less", {keys, per_sample(call.key_counts)}), kMasked);
  Wire* queries = unsqueeze(builder, positions(builder, length(builder, call.query, 2)), {1});
  if (call.query_starts) queries = builder.add("Add", {queries, per_sample(call.query_starts)});
  const auto limit = [&](Wire* later, Wire* earlier, std::optional<int64_t> most) {
    if (most)
      keep_where(builder.add("LessOrEqual", {builder.add("Sub", {later, earlier}), builder.ints({*most})}),
                 kMasked);
  };
  limit(queries, keys, call.settings.keys_before);
  limit(keys, queries, call.settings.keys_after);
  return scores;
}

Wire* weights_of(Builder& builder, const AttentionCall& call, Wire* scores) {
  Wire* weights = builder.add("Softmax", {scores});
  if (call.settings.undefined == FusedAttention::Undefined::kNaN) return weights;
  const DType dtype = scores->fact.dtype;
  Wire* is_masked = builder.add("Equal", {scores, builder.scalar(dtype, kMasked)});
  return builder.add("Where", {is_masked, builder.scalar(dtype, 0), weights});
}

}  // namespace

Wire* add_attention(Builder& builder, const FusedAttention::Settings& settings, const Wires& inputs) {
  return builder.add_op("FusedAttention", share(new FusedAttention(settings)), inputs).front();
}

int64_t read_head_count(AttributeReader& attributes, std::string_view name) {
  const auto heads = attributes.get<int64_t>(name);
  require(heads > 0 && heads <= std::numeric_limits<int32_t>::max(),
          "the attribute '{}' is {}, which is no number of heads", name, heads);
  return heads;
}

Wire* split_features(Builder& builder, Wire* input, int64_t heads) {
  if (const std::optional<Dims>& shape = input->fact.shape) {
    require(shape->size() == 3, "a tensor of shape {} is not [batch, sequence, hidden]", *shape);
    require(!shape->back().is_known() || shape->back().value() % heads == 0,
            "the hidden size {} cannot be divided among {} heads", shape->back(), heads);
  }
  Wire* features = builder.add("Div", {length(builder, input, 2), builder.ints({heads})});
  return builder.add("Reshape", {input, concat(builder, {builder.ints({0, 0, heads}), features}, 0)});
}

Wire* split_heads(Builder& builder, Wire* input, int64_t heads) {
  return builder.transpose(split_features(builder, input, heads), kSwapHeadsAndPositions);
}

Wire* merge_features(Builder& builder, Wire* input) {
  Wire* hidden = builder.add("Mul", {length(builder, input, 2), length(builder, input, 3)});
  return builder.add("Reshape", {input, concat(builder, {builder.ints({0, 0}), hidden}, 0)});
}

Wire* merge_heads(Builder& builder, Wire* input) {
  return merge_features(builder, builder.transpose(input, kSwapHeadsAndPositions));
}

Wire* AttentionCall::attend(Builder& builder) const {
  const auto operand = [&](Wire* wire) { return wire ? builder.cast(wire, type_of(*this)) : nullptr; };
  const Wires inputs = {operand(query), operand(key), operand(value), operand(bias),
                        keep,           key_counts,   query_starts};
  return builder.cast(add_attention(builder, settings, inputs), query->fact.dtype);
}

Wire* AttentionCall::scores(Builder& builder, Stage stage) const {
  Wire* result = scaled_scores(builder, *this);
  if (stage >= Stage::kCapped && settings.softcap != 0)
    result =
        times(builder, builder.add("Tanh", {times(builder, result, 1 / settings.softcap)}), settings.softcap);
  if (stage >= Stage::kMasked) result = masked_scores(builder, *this, result);
  return stage == Stage::kWeights ? weights_of(builder, *this, result) : result;
}

Wire* AttentionCall::mix(Builder& builder, Wire* weights) const {
  Wire* values = repeat_heads(builder, builder.cast(value, type_of(*this)), query);
  return builder.cast(builder.add("MatMul", {builder.cast(weights, type_of(*this)), values}),
                      query->fact.dtype);
}

}  // namespace sardonyx
