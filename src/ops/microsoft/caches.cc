#include "ops/microsoft/caches.h"

#include "base/convert.h"
#include "ops/attention/write_cache.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

using namespace formula;

/// By how much a cache's length exceeds the window. It is an operator so that a run can refuse too short a
/// one.
class CacheSlack final : public Op {
 public:
  explicit CacheSlack(int64_t window) : window_(window) {}

  void infer(ShapeContext& context) const override { context.set_shape(0, {1}); }

  void compute(KernelContext& context) const override {
    const int64_t capacity = to_int(context.input(0));
    require(capacity >= window_, "a cache of length {} cannot hold a window of {}", capacity, window_);
    *context.output().data<int64_t>() = capacity - window_;
  }

 private:
  int64_t window_;
};

/// Places [batch, 1, 1, count] that count up from each sample's `first`, but stay below `end`.
Wire* places_from(Builder& builder, Wire* first, Wire* count, Wire* end) {
  Wire* places = builder.add("Add", {builder.reshape(first, {-1, 1, 1, 1}), positions(builder, count)});
  return builder.add("Min", {places, builder.add("Sub", {end, builder.ints({1})})});
}

Wire* leading_lengths(Builder& builder, Wire* input, int64_t count, Wire* rest) {
  return concat(builder, {builder.add("Shape", {input}, {{"end", count}}), rest}, 0);
}

/// The sample that holds each row in use, as [batch, 1, row, 1].
Wire* holders(Builder& builder, Wire* beams, Wire* total, const AttentionCall& call) {
  Wire* count = length(builder, beams, 1);
  Wire* own = unsqueeze(builder, positions(builder, length(builder, call.query, 0)), {1});
  Wire* named = slice(builder, builder.add("Flatten", {beams}, {{"axis", 2}}), 1, builder.ints({0}), total);
  named = plus(builder, builder.add("Mul", {builder.add("Div", {own, count}), count}), named);
  // ONNX Runtime follows the beams only for a lone query.
  Wire* is_lone = builder.add("Equal", {length(builder, call.query, 2), builder.ints({1})});
  Wire* is_past = builder.add("Less", {positions(builder, total), call.query_starts});
  return unsqueeze(builder, builder.add("Where", {builder.add("And", {is_lone, is_past}), named, own}),
                   {1, 3});
}

}  // namespace

Wire* as_cached(Builder& builder, Wire* fresh, const Wire* past) {
  const bool is_raised = past && working_type(past->fact.dtype) == fresh->fact.dtype;
  return is_raised ? builder.cast(fresh, past->fact.dtype) : fresh;
}

Wire* write_cache(Builder& builder, Wire* fresh, Wire* past, Wire* starts, Wire* least_length) {
  return builder.add_op("WriteCache", share(new WriteCache), {fresh, past, starts, least_length}).front();
}

Wires write_into_buffers(Builder& builder, Wires buffers, Wire* past_length, AttentionCall& call) {
  call.query_starts = builder.reshape(builder.cast(past_length, DType::kInt64), {1});
  call.key_counts = plus(builder, call.query_starts, length(builder, call.key, 2));
  Wire* starts = builder.add("Expand", {call.query_starts, length(builder, call.query, 0)});
  call.key = buffers[0] =
      builder.add("TensorScatter", {buffers[0], as_cached(builder, call.key, buffers[0]), starts});
  call.value = buffers[1] =
      builder.add("TensorScatter", {buffers[1], as_cached(builder, call.value, buffers[1]), starts});
  return buffers;
}

void keep_rows_in_use(Builder& builder, Wire* beams, AttentionCall& call) {
  Wire* total = std::exchange(call.key_counts, nullptr);
  Wire* samples = beams ? holders(builder, beams, total, call) : nullptr;
  for (Wire** operand : {&call.key, &call.value}) {
    Wire* rows = slice(builder, *operand, 2, builder.ints({0}), total);
    if (samples)
      rows = builder.add("GatherElements",
                         {rows, builder.add("Expand", {samples, builder.add("Shape", {rows})})});
    *operand = rows;
  }
}

SlidingCache::SlidingCache(Builder& builder, Wire* past, int64_t window, Wire* queries, AttentionCall& call) {
  Wire* capacity = formula::length(builder, past, 2);
  Wire* slack = builder.add_op("CacheSlack", share(new CacheSlack(window)), {capacity}).front();
  Wire* group = builder.add("Add", {slack, builder.ints({1})});
  // The position of the first row after so many tokens: the excess, rounded up to whole groups.
  const auto dropped = [&](Wire* tokens) {
    Wire* excess = builder.add("Max", {builder.add("Sub", {tokens, capacity}), builder.ints({0})});
    return builder.add("Mul", {builder.add("Div", {builder.add("Add", {excess, slack}), group}), group});
  };
  Wire* first = dropped(call.query_starts);
  length_ = builder.add("Add", {capacity, queries});
  drops_ = builder.add("Sub", {dropped(call.key_counts), first});

  call.query_starts = builder.add("Sub", {call.query_starts, first});
  call.key_counts = builder.add("Sub", {call.key_counts, first});
  if (!call.bias) return;
  Wire* samples = concat(builder, {formula::length(builder, past, 0), builder.ints({1, 1, 1})}, 0);
  Wire* bias = builder.add("Expand", {call.bias, samples});
  Wire* columns = places_from(builder, first, length_, formula::length(builder, bias, 3));
  columns = builder.add("Expand", {columns, leading_lengths(builder, bias, 3, length_)});
  call.bias = builder.add("GatherElements", {bias, columns}, {{"axis", 3}});
}

Wire* SlidingCache::slide(Builder& builder, Wire* fresh, Wire* past, Wire* starts) const {
  return builder.add_op("WriteCache", share(new WriteCache), {fresh, past, starts, nullptr, drops_}).front();
}

CacheCoding::CacheCoding(AttributeReader& attributes, std::string_view name, int64_t heads)
    : scale_shape_(attributes.choice<std::optional<Ints>>(
          name, {{"NONE", std::nullopt}, {"PER_TENSOR", Ints{}}, {"PER_CHANNEL", Ints{heads, 1, -1}}})),
      bits_(attributes.get<int64_t>("kv_cache_bit_width", 8)) {
  require(!is_used() || bits_ == 4 || bits_ == 8,
          "the attribute 'kv_cache_bit_width' is {}, but must be 4 or 8", bits_);
}

Wire* CacheCoding::encode(Builder& builder, Wire* values, Wire* scale) const {
  Wire* steps = builder.add("Div", {values, builder.reshape(scale, *scale_shape_)});
  Wire* one = builder.scalar(DType::kFloat32, 1);
  if (bits_ == 8) return builder.add("QuantizeLinear", {steps, one, builder.scalar(DType::kInt8, 0)});
  const auto byte = [&](int value) { return builder.scalar(DType::kUInt8, value); };
  Wire* codes = builder.add("Min", {builder.add("QuantizeLinear", {steps, one, byte(8)}), byte(15)});
  Wire* half = builder.add("Div", {length(builder, values, 3), builder.ints({2})});
  Wire* pairs =
      builder.add("Reshape", {codes, concat(builder, {builder.ints({0, 0, 0}), half, builder.ints({2})}, 0)});
  return plus(builder, pick(builder, pairs, 4, 0),
              builder.add("Mul", {pick(builder, pairs, 4, 1), byte(16)}));
}

Wire* CacheCoding::decode(Builder& builder, Wire* codes, Wire* scale) const {
  Wire* steps = builder.cast(codes, DType::kFloat32);
  if (bits_ == 4) {
    Wire* high = builder.add("Floor", {times(builder, steps, 1.0 / 16)});
    Wire* low = builder.add("Sub", {steps, times(builder, high, 16)});
    Wire* pairs = concat(builder, {unsqueeze(builder, low, {4}), unsqueeze(builder, high, {4})}, 4);
    Wire* features = times(builder, length(builder, codes, 3), 2);
    steps = builder.add("Reshape", {pairs, concat(builder, {builder.ints({0, 0, 0}), features}, 0)});
    steps = plus(builder, steps, builder.scalar(DType::kFloat32, -8));
  }
  return builder.add("Mul", {steps, builder.reshape(scale, *scale_shape_)});
}

}  // namespace sardonyx
