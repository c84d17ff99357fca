#include "passes/fuse/fold_safety.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

namespace sardonyx {
namespace {

/// The value of a finite number's lowest set bit.
double last_digit(double value) {
  constexpr int kDigits = std::numeric_limits<double>::digits;
  int exponent = 0;
  const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(value), &exponent), kDigits));
  return std::ldexp(1, exponent - kDigits + std::countr_zero(digits));
}

}  // namespace

bool is_power_of_two(double factor) {
  return std::isnormal(factor) && last_digit(factor) == std::abs(factor);
}

FoldTarget::FoldTarget(const Tensor& weights, std::array<int64_t, 4> shape, std::vector<double> bias)
    : weights_(weights), shape_(shape), bias_(std::move(bias)) {}

template <class Condition>
bool FoldTarget::any_weight(size_t filter, Condition is_met) const {
  const int64_t rows = shape_[1];
  const int64_t columns = shape_[2];
  const int64_t taps = shape_[3];
  const int64_t group = static_cast<int64_t>(filter) / columns;
  const int64_t column = static_cast<int64_t>(filter) % columns;
  const auto search = [&](const auto* weights) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* first = weights + ((group * rows + row) * columns + column) * taps;
      if (std::any_of(first, first + taps, std::ref(is_met))) return true;
    }
    return false;
  };
  return weights_.dtype() == DType::kFloat32 ? search(weights_.data<float>())
                                             : search(weights_.data<double>());
}

/// Weights that someone wrote down are few, or small multiples of one step, and their sums are often exact.
bool FoldTarget::rounds_anyway(size_t filter) const {
  constexpr double kMostSteps = 1024;
  double greatest = 0;
  double step = HUGE_VAL;
  int64_t terms = 0;
  const bool is_fine = any_weight(filter, [&](double weight) {
    if (weight == 0 || !std::isfinite(weight)) return false;
    greatest = std::max(greatest, std::abs(weight));
    step = std::min(step, last_digit(weight));
    return ++terms > 1 && greatest > kMostSteps * step;
  });
  return is_fine || terms == 0;
}

bool FoldTarget::has_one_term(size_t filter) const {
  int terms = bias_of(filter) == 0 ? 0 : 1;
  return !any_weight(filter, [&](double weight) { return weight != 0 && ++terms > 1; });
}

bool FoldTarget::stays_normal(size_t filter, double factor) const {
  if (factor == 0) return true;
  const bool is_single = weights_.dtype() == DType::kFloat32;
  const double least = is_single ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  const double most = is_single ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  const auto leaves = [&](double value) {
    const double scaled = std::abs(value * factor);
    if (scaled >= least && scaled <= most) [[likely]]
      return false;
    return std::isfinite(value) && (std::abs(value) >= least || scaled > most);
  };
  return !leaves(bias_of(filter)) && !any_weight(filter, leaves);
}

bool FoldTarget::may_scale(std::span<const double> factors) const {
  // With a greater one, terms could overflow that would have cancelled.
  constexpr double kLargestFactor = 1e12;
  for (size_t filter = 0; filter < factors.size(); ++filter) {
    const double factor = factors[filter];
    if (!(std::abs(factor) < kLargestFactor) || !stays_normal(filter, factor)) return false;
    if (factor == 0 || is_power_of_two(factor) || has_one_term(filter)) continue;
    if (!(std::abs(bias_of(filter) * factor) <= kLargestRoundedShift) || !rounds_anyway(filter)) return false;
  }
  return true;
}

bool FoldTarget::may_shift(std::span<const double> shifts) const {
  for (size_t filter = 0; filter < shifts.size(); ++filter) {
    if (bias_of(filter) == 0 || shifts[filter] == 0) continue;
    if (!(std::abs(bias_of(filter)) <= kLargestRoundedShift) || !rounds_anyway(filter)) return false;
  }
  return true;
}

}  // namespace sardonyx
