#pragma once

#include <array>
#include <span>
#include <vector>

#include "sardonyx/tensor.h"

// Whether a constant can move into a layer's weights or bias and leave its results as accurate as they were.
//
// Folding rounds each term of a sum before the terms cancel. That costs nothing where the sum rounds as much
// by itself, as one over trained weights does. It ruins an exact one, such as a Unix time less its mean.
namespace sardonyx {

/// A constant up to this size may be rounded although it could cancel: the error stays below 4e-6.
inline constexpr double kLargestRoundedShift = 64;

/// A layer's weights, seen as [groups, rows, columns, taps]. Each group and column is one filter.
class FoldTarget {
 public:
  /// `bias` has an element for each filter, or none.
  FoldTarget(const Tensor& weights, std::array<int64_t, 4> shape, std::vector<double> bias);

  /// The filters' results, with the bias, are multiplied by `factors`.
  bool may_scale(std::span<const double> factors) const;
  /// `shifts` are added to them.
  bool may_shift(std::span<const double> shifts) const;

 private:
  /// Whether is_met(weight) is true for one of a filter's weights, tried in order.
  template <class Condition>
  bool any_weight(size_t filter, Condition is_met) const;
  bool rounds_anyway(size_t filter) const;
  bool has_one_term(size_t filter) const;
  bool stays_normal(size_t filter, double factor) const;
  double bias_of(size_t filter) const { return bias_.empty() ? 0 : bias_[filter]; }

  Tensor weights_;
  std::array<int64_t, 4> shape_;
  std::vector<double> bias_;
};

bool is_power_of_two(double factor);

}  // namespace sardonyx
