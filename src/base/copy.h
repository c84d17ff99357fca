#pragma once

#include <span>

#include "base/shape.h"
#include "sardonyx/value.h"

// Moving elements of any type, strings included, by their size. Offsets and strides count elements, and
// every range is checked against its tensor.
namespace sardonyx {

void copy_elements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count);

/// Where a box of elements lies in a tensor. Strides may be zero or negative.
struct Strided {
  int64_t offset = 0;
  Ints strides;
};
void copy_strided(const Shape& box, const Tensor& from, const Strided& source, Tensor& to,
                  const Strided& target);

/// Sets every element to the one element of `value`.
void fill(Tensor& tensor, const Tensor& value);
/// Sets all bits to zero, and strings to "".
void fill_zero(Tensor& tensor);
Tensor zeros(DType dtype, Shape shape);

Tensor transposed(const Tensor& tensor, std::span<const int64_t> perm);
/// Shares the elements when the shape is already the target.
Tensor broadcast_to(const Tensor& tensor, const Shape& shape);

/// A value that is safe to keep: borrowed elements are copied, owned ones are shared.
Value retained(const Value& value);

}  // namespace sardonyx
