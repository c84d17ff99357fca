#include "ops/attention/append_to_cache.h"

#include <algorithm>

namespace sardonyx {

void AppendToCache::infer(ShapeContext& context) const {
  const DType dtype = context.dtype(kCache);
  require(dtype == DType::kUndefined || is_float(dtype), "the cache must hold floats, but it is {}", dtype);
  require(dtype == context.dtype(kUpdate) || dtype == DType::kUndefined ||
              context.dtype(kUpdate) == DType::kUndefined,
          "the cache is {}, but what is added to it is {}", dtype, context.dtype(kUpdate));
  Dims shape = context.shape_of_rank(kCache, 4);
  const Dims update = context.shape_of_rank(kUpdate, 4);
  for (const size_t axis : {0, 1, 3}) {
    require(may_equal(shape[axis], update[axis]), "a cache of shape {} cannot take positions of shape {}",
            shape, update);
    if (!shape[axis].is_known()) shape[axis] = update[axis];
  }
  require(may_equal(context.shape_of_rank(kStarts, 1)[0], shape[0]),
          "there must be one sequence length for each sample");
  const Dims length = context.lengths(kLength);
  require(length.size() == 1, "the total sequence length must be one number");
  shape[2] = max(shape[2], length[0]);
  context.set_shape(0, std::move(shape));
}

void AppendToCache::compute(KernelContext& context) const {
  const Tensor& cache = context.input(kCache);
  const Tensor& update = context.input(kUpdate);
  Tensor& output = context.output();
  const auto* starts = context.input(kStarts).data<int64_t>();
  for (const int64_t start : std::span(starts, output.dim(0))) {
    require(start >= 0 && start <= output.dim(2) - update.dim(2),
            "{} steps from the write index {} do not fit in a cache of length {}", update.dim(2), start,
            output.dim(2));
  }
  const int64_t heads = output.dim(1);
  const int64_t position_bytes = output.dim(3) * static_cast<int64_t>(element_size(output.dtype()));
  const int64_t old_bytes = cache.dim(2) * position_bytes;
  const int64_t new_bytes = update.dim(2) * position_bytes;
  const int64_t bytes = output.dim(2) * position_bytes;
  context.pool().for_ranges(output.dim(0) * heads, bytes, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      std::byte* out = output.bytes() + head * bytes;
      std::fill(std::copy_n(cache.bytes() + head * old_bytes, old_bytes, out), out + bytes, std::byte{0});
      std::copy_n(update.bytes() + head * new_bytes, new_bytes, out + starts[head / heads] * position_bytes);
    }
  });
}

}  // namespace sardonyx
