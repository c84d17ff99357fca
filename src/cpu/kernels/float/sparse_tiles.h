#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"

// Products that leave out the terms whose left factor is zero, as about half are after a Relu. They read the
// panels of Kernels::float_tiles, and add the remaining terms in the same order.
namespace sardonyx::cpu {

/// Rows, a piece of their depth of at most 64, and adjacent panels of the usual width.
struct SparsePiece {
  /// The piece of row i starts at rows[i] + position.
  const float* const* rows;
  int64_t row_count;
  int64_t position;
  /// For each row, a bit for each element that is not zero.
  const uint64_t* non_zeros;
  /// The piece of the first panel.
  const float* panel;
  int64_t panel_step;
  int64_t panels;
  /// The piece to be read next, and those of its rows that are to be prefetched.
  const float* upcoming;
  uint64_t upcoming_rows;
  /// [row_count, columns], which carry the sums from one piece to the next.
  float* sums;
  bool is_first;
  /// Null but for the last piece.
  const Destination* out;
};

struct SparseTiles {
  /// multiply() takes from `least_panels` to one more than `usual_panels`.
  int least_panels;
  int usual_panels;
  /// The share of elements that are not zero, up to which the usual number of panels beats the dense tiles.
  double most_density;
  /// Writes SparsePiece::non_zeros, and returns the number of bits that it has set.
  int64_t (*find_non_zeros)(const float* const* rows, int64_t row_count, int64_t position, int64_t length,
                            uint64_t* out);
  void (*multiply)(const SparsePiece&);
};

}  // namespace sardonyx::cpu
