#include "ops/attention/rotate_heads.h"

#include <algorithm>

#include "ops/attention/rotation.h"
#include "ops/core/formula.h"

namespace sardonyx {
namespace {

using enum RotateHeads::Input;

void check_types(const ShapeContext& context) {
  const DType dtype = context.dtype(kQuery);
  if (dtype == DType::kUndefined) return;
  require(is_float(dtype), "the query must hold floats, but it is {}", dtype);
  for (const size_t input : {kKey, kValue, kCosines, kSines}) {
    if (!context.has_input(input) || context.dtype(input) == DType::kUndefined) continue;
    require(context.dtype(input) == (input < kCosines ? dtype : formula::working_type(dtype)),
            "the query is {}, but another operand is {}", dtype, context.dtype(input));
  }
}

/// [batch, head, position, feature]
Dims shape_in_heads(const RotateHeads::Settings& settings, const ShapeContext& context, size_t operand) {
  const bool is_packed = !context.has_input(kKey);
  const Dims shape = context.shape_of_rank(is_packed ? size_t{kQuery} : operand, 3);
  const int64_t heads = operand == kQuery ? settings.query_heads : settings.key_heads;
  const int64_t stored_heads = is_packed ? settings.query_heads + 2 * settings.key_heads : heads;
  require(!shape[2].is_known() || shape[2].value() % stored_heads == 0,
          "the hidden size {} cannot be divided among {} heads", shape[2], stored_heads);
  return {shape[0], heads, shape[1], floor_div(shape[2], stored_heads)};
}

void check_rotation(const ShapeContext& context, const Dims& heads) {
  const Dims table = context.shape_of_rank(kCosines, 2);
  require(may_equal(table, context.shape_of_rank(kSines, 2)), "cos_cache and sin_cache differ in shape");
  const Dim rotated = table[1] * 2;
  require(may_equal(min(rotated, heads[3]), rotated), "{} features cannot be rotated in heads of size {}",
          rotated, heads[3]);
  const Dims tokens = context.shape_of_rank(kPositions, 2);
  require((may_equal(tokens[0], 1) || may_equal(tokens[0], heads[0])) &&
              (may_equal(tokens[1], 1) || may_equal(tokens[1], heads[2])),
          "there are positions for {} tokens, but the query has {}", tokens, Dims{heads[0], heads[2]});
}

/// `head` counts through those of Q, K and V.
template <class T>
void write_head(const RotateHeads::Settings& settings, const KernelContext& context, int64_t sample,
                int64_t head) {
  const int64_t past_queries = head - settings.query_heads;
  const size_t operand = past_queries < 0 ? size_t{kQuery} : kKey + past_queries / settings.key_heads;
  Tensor* output = context.optional_output(operand);
  if (!output) return;
  const int64_t own_head = past_queries < 0 ? head : past_queries % settings.key_heads;
  const int64_t tokens = output->dim(2);
  const int64_t features = output->dim(3);
  if (tokens == 0) return;
  const bool is_packed = !context.has_input(kKey);
  const Tensor& source = context.input(is_packed ? size_t{kQuery} : operand);
  const int64_t pitch = source.dim(2);
  const T* in = source.data<T>() + sample * tokens * pitch + (is_packed ? head : own_head) * features;
  T* out = output->data<T>() + (sample * output->dim(1) + own_head) * tokens * features;
  const Tensor* positions = operand == kValue ? nullptr : context.optional_input(kPositions);
  for (int64_t token = 0; token < tokens; ++token, in += pitch, out += features) {
    if (!positions) {
      std::copy_n(in, features, out);
      continue;
    }
    const Tensor& cosines = context.input(kCosines);
    const int64_t place = sample % positions->dim(0) * positions->dim(1) + token % positions->dim(1);
    const int64_t angles = positions->data<int64_t>()[place] * cosines.dim(1);
    Rotation{features, cosines.dim(1), settings.is_interleaved}.apply(
        in, cosines.data<T>() + angles, context.input(kSines).template data<T>() + angles, out);
  }
}

}  // namespace

void RotateHeads::infer(ShapeContext& context) const {
  check_types(context);
  const Dims query = shape_in_heads(settings, context, kQuery);
  context.set_shape(kQuery, query);
  for (const size_t operand : {kKey, kValue}) {
    Dims heads = shape_in_heads(settings, context, operand);
    require(may_equal(heads[0], query[0]) && (may_equal(heads[2], query[2]) || may_equal(heads[2], 0)),
            "the query is for {} samples of {} tokens, but another operand for {} of {}", query[0], query[2],
            heads[0], heads[2]);
    if (operand == kKey && context.has_input(kPositions)) {
      check_rotation(context, query);
      if (heads[2] != 0) check_rotation(context, heads);
    }
    context.set_shape(operand, std::move(heads));
  }
  require(may_equal(shape_in_heads(settings, context, kKey)[2], shape_in_heads(settings, context, kValue)[2]),
          "the key and the value differ in their number of tokens");
}

void RotateHeads::compute(KernelContext& context) const {
  if (const Tensor* positions = context.optional_input(kPositions))
    check_positions(positions->values<int64_t>(), context.input(kCosines).dim(0));
  const Tensor& query = context.input(kQuery);
  const int64_t heads = settings.query_heads + 2 * settings.key_heads;
  const int64_t cost = 2 * query.dim(1) * query.dim(2) / settings.query_heads;
  dispatch_float(query.dtype(), [&]<class T>() {
    context.pool().for_ranges(query.dim(0) * heads, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) write_head<T>(settings, context, i / heads, i % heads);
    });
  });
}

}  // namespace sardonyx
