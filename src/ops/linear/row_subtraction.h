#pragma once

#include <cstdint>

namespace sardonyx {

/// The innermost loop of an elimination. It takes each of the pivots' rows, times a ratio, off each other
/// row. The pivots go in order, and each product is rounded. Both kinds of row and the ratios have one pitch.
struct RowSubtraction {
  static constexpr int kMostPivots = 4;

  const double* pivot_rows;
  /// 1 or kMostPivots.
  int pivots;
  /// [row_count, pivots]
  const double* ratios;
  double* rows;
  int64_t row_count;
  int64_t length;
  int64_t pitch;
};

using SubtractRows = void (*)(const RowSubtraction&);

}  // namespace sardonyx
