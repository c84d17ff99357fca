#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sardonyx/tensor.h"

namespace sardonyx {

using Ints = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// The number of elements. Throws for a negative length, and for a size that no memory could hold.
int64_t element_count(std::span<const int64_t> shape);
/// The product of the lengths of axes [first, last).
int64_t element_count(std::span<const int64_t> shape, size_t first, size_t last);
/// Row-major strides, in elements.
Ints strides_of(std::span<const int64_t> shape);
/// The strides that read `shape` as if it were broadcast to `target`: zero along repeated axes.
Ints broadcast_strides(std::span<const int64_t> shape, std::span<const int64_t> target);

/// Resolves a negative axis. Throws unless it lies in [-rank, rank).
size_t normalize_axis(int64_t axis, size_t rank);
/// Resolves negative axes, keeping their order. Throws for a repeated one.
Ints normalize_axes(std::span<const int64_t> axes, size_t rank);

/// 0, 1, ..., count - 1.
Ints iota(size_t count);
Ints inverse_permutation(std::span<const int64_t> perm);

/// result[i] = items[perm[i]]
template <class T>
std::vector<T> permuted(const std::vector<T>& items, std::span<const int64_t> perm) {
  std::vector<T> result;
  result.reserve(perm.size());
  for (const int64_t axis : perm) result.push_back(items.at(axis));
  return result;
}

/// Steps `index` through `shape` in row-major order. Returns false, with zeros in `index`, after the last.
inline bool next_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

inline int64_t offset_of(std::span<const int64_t> index, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

/// A shape seen as [outer, length, inner] around one axis.
struct AxisSplit {
  int64_t outer;
  int64_t length;
  int64_t inner;
};
AxisSplit split_at_axis(std::span<const int64_t> shape, size_t axis);

/// Drops axes of length 1 and merges neighbours that every operand walks as one, so that inner loops are as
/// long as they can be. At least one axis remains.
void merge_axes(Shape& shape, std::span<Ints> operand_strides);

}  // namespace sardonyx
