#pragma once

#include <vector>

#include "base/shape.h"
#include "sardonyx/tensor.h"

// Conversion between numeric element types (bool included), as the Cast operator defines it.
namespace sardonyx {

struct Rounding {
  /// Whether the 8-bit floats clamp values beyond their range, or turn them into NaN or infinity.
  bool saturate = true;
  /// For float8_e8m0fnu alone. Every other float type rounds to the nearest even.
  enum class Direction { kUp, kDown, kNearest } e8m0 = Direction::kUp;
};

/// Fills `to`, which has as many elements as `from`. Integers wrap; a float beyond an integer's range gives
/// an unspecified value, never a trap.
void convert_into(const Tensor& from, Tensor& to, const Rounding& rounding = {});
/// Shares the elements when the type is already `dtype`.
Tensor converted(const Tensor& tensor, DType dtype);

Ints to_ints(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);
/// The value of a tensor with exactly one element, of any rank.
int64_t to_int(const Tensor& tensor);
double to_double(const Tensor& tensor);

/// A tensor of rank 0.
Tensor scalar_tensor(DType dtype, double value);
/// A one-dimensional int64 tensor.
Tensor ints_tensor(const Ints& values);

}  // namespace sardonyx
