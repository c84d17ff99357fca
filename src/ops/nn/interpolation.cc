#include "ops/nn/interpolation.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/dtype.h"

namespace sardonyx {
namespace {

Tensor complex_parts(const Tensor& tensor) {
  Shape shape = tensor.shape();
  shape.push_back(2);
  return {tensor.dtype() == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64, shape,
          Tensor(tensor).bytes()};
}

void fit_to_integers(std::span<double> values, DType dtype, bool rounds) {
  const bool is_signed = is_signed_integer(dtype);
  const double limit = std::ldexp(1.0, bit_width(dtype) - (is_signed ? 1 : 0));
  const double highest = std::floor(std::nextafter(limit, 0.0));
  for (double& value : values) {
    const double nearest = std::rint(value);
    if (rounds || std::abs(value - nearest) < kIntegerTolerance) value = nearest;
    value = std::clamp(value, is_signed ? -limit : 0.0, highest);
  }
}

}  // namespace

void add_axis(std::vector<Tap>& taps, int64_t length, std::span<const Tap> along) {
  const size_t count = taps.size();
  taps.resize(std::max(count, count * along.size()));
  // Backwards, so that each tap is read before its place is taken.
  for (size_t i = count; i-- > 0;) {
    const Tap outer = taps[i];
    for (size_t j = 0; j < along.size(); ++j)
      taps[i * along.size() + j] = {outer.offset * length + along[j].offset, outer.weight * along[j].weight};
  }
  taps.resize(count * along.size());
}

double filter_weight(Interpolation mode, double distance, double a) {
  const double d = std::abs(distance);
  if (mode == Interpolation::kLinear) return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

void interpolate_as_floats(const Tensor& x, Tensor& y, bool rounds,
                           FunctionRef<void(const Tensor& x, Tensor& y)> body) {
  const DType dtype = x.dtype();
  require(dtype != DType::kString, "strings cannot be interpolated; only the mode 'nearest' suits them");
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return body(x, y);
  if (is_complex(dtype)) {
    Tensor parts = complex_parts(y);
    return body(complex_parts(x), parts);
  }
  Tensor wide(is_float(dtype) ? DType::kFloat32 : DType::kFloat64, y.shape());
  body(converted(x, wide.dtype()), wide);
  if (is_integer(dtype)) fit_to_integers(wide.values<double>(), dtype, rounds);
  convert_into(wide, y);
}

}  // namespace sardonyx
