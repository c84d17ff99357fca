#include "ops/attention/write_cache.h"

#include <cstring>

#include "base/moves/plane.h"

namespace sardonyx {

void CacheRows::copy(int64_t begin, int64_t end, std::byte* out) const {
  while (begin < end) {
    const auto [data, count] = run(begin, end);
    if (!data) {
      std::memset(out, 0, count * pitch_bytes);
    } else if (data != out) {
      std::memmove(out, data, count * pitch_bytes);
    }
    begin += count;
    out += count * pitch_bytes;
  }
}

void CacheUpdate::check(int64_t length) const {
  if (!starts) return;
  for (const int64_t start : starts->values<int64_t>()) {
    require(start >= 0 && start <= length - fresh.dim(2),
            "{} steps from the write index {} do not fit in a cache of length {}", fresh.dim(2), start,
            length);
  }
  const int64_t total = least_length ? *least_length->data<int64_t>() : 0;
  require(total <= length, "a sequence of length {} does not fit in a cache of length {}", total, length);
}

CacheRows CacheUpdate::rows(int64_t sample, int64_t head) const {
  const int64_t past_length = past ? past->dim(2) : 0;
  const int64_t fresh_length = fresh.dim(2);
  // The other lengths of an empty part may be any.
  const Tensor& model = fresh_length == 0 && past ? *past : fresh;
  const auto pitch = static_cast<int64_t>(model.dim(3) * element_size(model.dtype()));
  const int64_t matrix = sample * model.dim(1) + head;
  const int64_t start = starts ? starts->data<int64_t>()[sample] : past_length;
  return {.pitch_bytes = pitch,
          .past = past ? past->bytes() + matrix * past_length * pitch : nullptr,
          .past_end = std::min(start, past_length),
          .fresh = fresh.bytes() + matrix * fresh_length * pitch,
          .fresh_begin = start,
          .fresh_end = start + fresh_length};
}

void CacheUpdate::write(Tensor& present, ThreadPool& pool, const int64_t* drops) const {
  if (present.size() == 0) return;
  const bool is_in_place = past && past->bytes() == present.bytes();
  const int64_t heads = present.dim(1);
  const int64_t length = present.dim(2);
  const int64_t matrices = present.dim(0) * heads;
  const auto moved = static_cast<int64_t>((is_in_place && !drops ? fresh : present).byte_size());
  pool.for_ranges(matrices, cost_of_run(moved / matrices), [&](int64_t begin, int64_t end) {
    for (int64_t matrix = begin; matrix < end; ++matrix) {
      const CacheRows source = rows(matrix / heads, matrix % heads);
      const int64_t first = drops ? drops[matrix / heads] : 0;
      source.copy(first, is_in_place ? std::min(first + length, source.fresh_end) : first + length,
                  present.bytes() + matrix * length * source.pitch_bytes);
    }
  });
}

void WriteCache::infer(ShapeContext& context) const {
  Dims cache = context.shape_of_rank(kFresh, 4);
  for (const size_t input : {kStarts, kDrops}) {
    require(!context.has_input(input) || may_equal(context.shape_of_rank(input, 1)[0], cache[0]),
            "there must be one sequence length for each sample");
  }
  cache[2] = 0;
  if (context.has_input(kPast)) {
    require(context.dtype(kPast) == context.dtype(kFresh) || context.dtype(kPast) == DType::kUndefined ||
                context.dtype(kFresh) == DType::kUndefined,
            "a cache must be {}, but it is {}", context.dtype(kFresh), context.dtype(kPast));
    const Dims past = context.shape_of_rank(kPast, 4);
    cache[2] = past[2];
    require(may_equal(past, cache), "a cache must have the shape {}, but it has {}", cache, past);
  }
  if (context.has_input(kLength)) {
    const Dims length = context.lengths(kLength);
    require(length.size() == 1, "the total sequence length must be one number");
    cache[2] = max(cache[2], length[0]);
  }
  context.set_shape(0, std::move(cache));
}

void WriteCache::compute(KernelContext& context) const {
  const CacheUpdate update{context.input(kFresh), context.optional_input(kPast), &context.input(kStarts),
                           context.optional_input(kLength)};
  Tensor& present = context.output();
  const Tensor* drops = context.optional_input(kDrops);
  const int64_t length = present.dim(2) + (drops ? update.fresh.dim(2) : 0);
  update.check(length);
  if (!drops) return update.write(present, context.pool());
  for (const int64_t count : drops->values<int64_t>())
    require(count >= 0 && count <= length, "cannot drop {} of a cache's {} rows", count, length);
  update.write(present, context.pool(), drops->data<int64_t>());
}

}  // namespace sardonyx
