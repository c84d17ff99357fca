#include "ops/attention/rotate_and_cache.h"

#include <algorithm>

#include "ops/attention/rotation.h"

namespace sardonyx {
namespace {

using enum RotateAndCache::Input;

size_t past_of(size_t operand) { return operand - kKey + kPastKey; }

void check_types(const ShapeContext& context) {
  const DType dtype = context.dtype(kQuery);
  if (dtype == DType::kUndefined) return;
  require(is_float(dtype), "the query must hold floats, but it is {}", dtype);
  for (const size_t input : {kKey, kValue, kPastKey, kPastValue, kCosines, kSines}) {
    if (!context.has_input(input) || context.dtype(input) == DType::kUndefined) continue;
    require(context.dtype(input) == dtype, "the query is {}, but another operand is {}", dtype,
            context.dtype(input));
  }
}

/// [batch, head, position, feature]
Dims shape_in_heads(const RotateAndCache::Settings& settings, const ShapeContext& context, size_t operand) {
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

template <class T>
class HeadWriter {
 public:
  HeadWriter(const RotateAndCache::Settings& settings, const KernelContext& context)
      : settings_(settings), context_(context), tokens_(context.input(kQuery).dim(1)) {}

  void write_query(int64_t sample, int64_t head) const {
    Tensor* query = context_.optional_output(kQuery);
    if (!query) return;
    const int64_t features = query->dim(3);
    write_tokens(kQuery, sample, head, features,
                 query->data<T>() + (sample * query->dim(1) + head) * tokens_ * features);
  }

  void write_cache(size_t operand, int64_t sample, int64_t head) const {
    Tensor* cache = context_.optional_output(operand);
    if (!cache) return;
    const int64_t start = context_.input(kStarts).template data<int64_t>()[sample];
    require(start >= 0 && start <= cache->dim(2) - tokens_,
            "{} steps from the write index {} do not fit in a cache of length {}", tokens_, start,
            cache->dim(2));
    const int64_t features = cache->dim(3);
    const int64_t matrix = sample * settings_.key_heads + head;
    T* out = cache->data<T>() + matrix * cache->dim(2) * features;
    // A layer that shares another's cache brings no new positions, since they are already there.
    const bool is_shared = context_.has_input(kKey) && context_.input(operand).dim(1) == 0;
    const int64_t kept = is_shared ? start + tokens_ : start;
    T* unwritten = out;
    if (const Tensor* past = context_.optional_input(past_of(operand))) {
      const T* in = past->data<T>() + matrix * past->dim(2) * features;
      unwritten = std::copy_n(in, std::min(kept, past->dim(2)) * features, out);
    }
    // What the past holds from the write index on is stale, and ONNX Runtime gives zeros for it.
    std::fill(unwritten, out + cache->dim(2) * features, T{0});
    if (!is_shared) write_tokens(operand, sample, head, features, out + start * features);
  }

 private:
  void write_tokens(size_t operand, int64_t sample, int64_t head, int64_t features, T* out) const {
    const bool is_packed = !context_.has_input(kKey);
    if (is_packed && operand != kQuery)
      head += settings_.query_heads + (operand == kValue ? settings_.key_heads : 0);
    const Tensor& source = context_.input(is_packed ? size_t{kQuery} : operand);
    const T* in = source.data<T>() + sample * tokens_ * source.dim(2) + head * features;
    const Tensor* positions = operand == kValue ? nullptr : context_.optional_input(kPositions);
    for (int64_t token = 0; token < tokens_; ++token, in += source.dim(2), out += features) {
      if (!positions) {
        std::copy_n(in, features, out);
        continue;
      }
      const Tensor& cosines = context_.input(kCosines);
      const int64_t place = sample % positions->dim(0) * positions->dim(1) + token % positions->dim(1);
      const int64_t angles = positions->data<int64_t>()[place] * cosines.dim(1);
      Rotation{features, cosines.dim(1), settings_.is_interleaved}.apply(
          in, cosines.data<T>() + angles, context_.input(kSines).template data<T>() + angles, out);
    }
  }

  const RotateAndCache::Settings& settings_;
  const KernelContext& context_;
  int64_t tokens_;
};

}  // namespace

void RotateAndCache::infer(ShapeContext& context) const {
  check_types(context);
  const Dims query = shape_in_heads(settings, context, kQuery);
  context.set_shape(kQuery, query);
  require(may_equal(context.shape_of_rank(kStarts, 1)[0], query[0]),
          "there must be one sequence length for each sample");
  const Dims length = context.lengths(kLength);
  require(length.size() == 1, "the total sequence length must be one number");
  for (const size_t operand : {kKey, kValue}) {
    Dims cache = shape_in_heads(settings, context, operand);
    require(may_equal(cache[0], query[0]) && (may_equal(cache[2], query[2]) || cache[2] == 0),
            "the query is for {} samples of {} tokens, but another operand for {} of {}", query[0], query[2],
            cache[0], cache[2]);
    if (operand == kKey && context.has_input(kPositions)) {
      check_rotation(context, query);
      if (cache[2] != 0) check_rotation(context, cache);
    }
    cache[2] = 0;
    if (context.has_input(past_of(operand))) {
      const Dims past = context.shape_of_rank(past_of(operand), 4);
      cache[2] = past[2];
      require(may_equal(past, cache), "a cache must have the shape {}, but it has {}", cache, past);
    }
    cache[2] = max(cache[2], length[0]);
    context.set_shape(operand, std::move(cache));
  }
}

void RotateAndCache::compute(KernelContext& context) const {
  if (const Tensor* positions = context.optional_input(kPositions))
    check_positions(positions->values<int64_t>(), context.input(kCosines).dim(0));
  const Tensor& query = context.input(kQuery);
  // The keys and the values of each head, in the order in which attention divides them among the threads.
  const int64_t parts = query.dim(0) * settings.key_heads * 2;
  const Tensor* past = context.optional_input(kPastKey);
  const int64_t cost = 4 * (query.size() + (past ? past->size() : 0)) / parts;
  dispatch_float(query.dtype(), [&]<class T>() {
    const HeadWriter<T> writer(settings, context);
    context.pool().for_ranges(parts, cost, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const int64_t sample = part / 2 / settings.key_heads;
        const int64_t index = part % (2 * settings.key_heads);
        writer.write_cache(kKey + index % 2, sample, index / 2);
        const auto first_query_head = [&](int64_t i) {
          return i * settings.query_heads / (2 * settings.key_heads);
        };
        for (int64_t head = first_query_head(index); head < first_query_head(index + 1); ++head)
          writer.write_query(sample, head);
      }
    });
  });
}

}  // namespace sardonyx
