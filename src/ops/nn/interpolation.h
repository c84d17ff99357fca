#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "sardonyx/tensor.h"

// What the operators that sample between elements share.
namespace sardonyx {

enum class Interpolation { kNearest, kLinear, kCubic };

/// One term of a weighted sum of elements.
struct Tap {
  int64_t offset;
  double weight;
};

/// Gives the taps of the axes so far one more axis, of this length. They start as {{0, 1}}.
void add_axis(std::vector<Tap>& taps, int64_t length, std::span<const Tap> along);

template <class T>
double weighted_sum(std::span<const Tap> taps, const T* elements) {
  double sum = 0;
  for (const Tap& tap : taps) sum += tap.weight * elements[tap.offset];
  return sum;
}

/// The weight of an element at this distance. `a` shapes the cubic filter.
double filter_weight(Interpolation mode, double distance, double a);

/// A sum this close to an integer is not truncated below it. Weights may add up to a little less than 1,
/// which must not cost a flat region a whole step.
inline constexpr double kIntegerTolerance = 1e-6;

/// Lets `body` see float32 or float64 in place of any numeric type. A complex number becomes two floats along
/// a new last axis. Integer results are rounded, or else truncated, and saturate.
void interpolate_as_floats(const Tensor& x, Tensor& y, bool rounds,
                           FunctionRef<void(const Tensor& x, Tensor& y)> body);

}  // namespace sardonyx
