#pragma once

#include "ops/core/op.h"

// How the gathering and scattering operators turn their indices into offsets.
namespace sardonyx {

/// Reads a tensor of int32 or int64 indices in place.
class Indices {
 public:
  explicit Indices(const Tensor& tensor)
      : narrow_(tensor.dtype() == DType::kInt32 ? tensor.data<int32_t>() : nullptr),
        wide_(tensor.dtype() == DType::kInt32 ? nullptr : tensor.data<int64_t>()) {}

  /// Element `i` as a position in an axis of this length. Throws if it is out of range.
  int64_t position(int64_t i, int64_t length) const {
    const int64_t index = narrow_ ? narrow_[i] : wide_[i];
    if (index < -length || index >= length) [[unlikely]]
      reject(index, length);
    return index < 0 ? index + length : index;
  }

  /// The row-major position that tuple number `tuple` names among axes of these lengths.
  int64_t tuple_position(int64_t tuple, std::span<const int64_t> lengths) const {
    int64_t result = 0;
    int64_t i = tuple * std::ssize(lengths);
    for (const int64_t length : lengths) result = result * length + position(i++, length);
    return result;
  }

 private:
  [[noreturn]] static void reject(int64_t index, int64_t length) {
    fail(ErrorCode::kInvalidArgument, "the index {} is out of range for an axis of length {}", index, length);
  }

  const int32_t* narrow_;
  const int64_t* wide_;
};

/// Throws unless indices of this shape can each name an element of the data by replacing one coordinate.
void check_element_indices(const Dims& data, const Dims& indices, int64_t axis);

/// The shape of what tuples of indices select from the data, after `batch_axes` that the two share. Throws if
/// they do not fit.
Dims shape_selected_by_tuples(const Dims& data, const Dims& indices, size_t batch_axes);

/// Calls visit(i, offset) for each element i of the indices, on the pool's threads, with the offset in the
/// data that it names by replacing its own coordinate on `axis`.
template <class Visit>
void for_each_named_element(const Shape& data, const Tensor& indices, size_t axis, ThreadPool& pool,
                            const Visit& visit) {
  if (indices.size() == 0) return;
  const Shape& shape = indices.shape();
  Ints strides = strides_of(data);
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  const int64_t columns = shape.back();
  pool.for_ranges(indices.size() / columns, 2 * columns, [&](int64_t begin, int64_t end) {
    // Copies that the compiler can keep in registers while `visit` writes through byte pointers.
    const Visit local_visit = visit;
    const Indices reader(indices);
    const int64_t length = data[axis];
    const int64_t column_stride = strides.back();
    for (int64_t row = begin; row < end; ++row) {
      int64_t offset = 0;
      int64_t rest = row;
      for (size_t outer = shape.size() - 1; outer-- > 0; rest /= shape[outer])
        offset += rest % shape[outer] * strides[outer];
      for (int64_t i = row * columns, stop = i + columns; i < stop; ++i, offset += column_stride)
        local_visit(i, offset + reader.position(i, length) * axis_stride);
    }
  });
}

}  // namespace sardonyx
