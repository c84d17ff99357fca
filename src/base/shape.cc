#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/rank_limit.h"

namespace sardonyx {

int64_t element_count(std::span<const int64_t> shape) {
  // Leaves room to multiply by an element size, and bounds the strides of empty tensors too.
  constexpr int64_t kLimit = int64_t{1} << 56;
  check_rank_limit(shape.size());
  int64_t count = 1;
  bool empty = false;
  for (const int64_t length : shape) {
    require(length >= 0, "the shape {} has a negative length", shape);
    empty |= length == 0;
    const bool overflows = __builtin_mul_overflow(count, std::max<int64_t>(length, 1), &count);
    require(!overflows && count < kLimit, "the shape {} is too large", shape);
  }
  return empty ? 0 : count;
}

int64_t element_count(std::span<const int64_t> shape, size_t first, size_t last) {
  require(first <= last && last <= shape.size(), "the shape {} has too few axes", shape);
  return element_count(shape.subspan(first, last - first));
}

Ints strides_of(std::span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Ints broadcast_strides(std::span<const int64_t> shape, std::span<const int64_t> target) {
  require(shape.size() <= target.size(), "cannot broadcast {} to {}", shape, target);
  Ints strides(target.size(), 0);
  const size_t lead = target.size() - shape.size();
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    require(shape[axis] == target[lead + axis], "cannot broadcast {} to {}", shape, target);
    strides[lead + axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

size_t normalize_axis(int64_t axis, size_t rank) {
  const auto signed_rank = static_cast<int64_t>(rank);
  require(axis >= -signed_rank && axis < signed_rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + signed_rank : axis;
}

Ints normalize_axes(std::span<const int64_t> axes, size_t rank) {
  Ints result;
  for (const int64_t axis : axes) {
    const auto resolved = static_cast<int64_t>(normalize_axis(axis, rank));
    require(std::ranges::count(result, resolved) == 0, "the axes {} name axis {} twice", axes, resolved);
    result.push_back(resolved);
  }
  return result;
}

Ints iota(size_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Ints inverse_permutation(std::span<const int64_t> perm) {
  Ints inverse(perm.size());
  for (size_t i = 0; i < perm.size(); ++i) inverse.at(perm[i]) = static_cast<int64_t>(i);
  return inverse;
}

AxisSplit split_at_axis(std::span<const int64_t> shape, size_t axis) {
  const int64_t inner = element_count(shape, axis + 1, shape.size());
  return {element_count(shape, 0, axis), shape[axis], inner};
}

void merge_axes(Shape& shape, std::span<Ints> operand_strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool continues = kept > 0 && std::ranges::all_of(operand_strides, [&](const Ints& strides) {
                             return strides[kept - 1] == strides[axis] * shape[axis];
                           });
    if (continues) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Ints& strides : operand_strides) strides[kept - 1] = strides[axis];
  }
  shape.resize(kept);
  for (Ints& strides : operand_strides) strides.resize(kept);
  if (kept > 0) return;
  shape.push_back(1);
  for (Ints& strides : operand_strides) strides.push_back(1);
}

}  // namespace sardonyx
