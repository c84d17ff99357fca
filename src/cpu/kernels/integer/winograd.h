#pragma once

#include <cstdint>

#include "cpu/kernels/bytes/bytes.h"

// Winograd's F(2,3) and F(4,3) in integers. Transformed codes fit 16 bits, and sums wrap in 32, so the
// results are exact as long as they are small enough to survive their scale.
namespace sardonyx::cpu {

/// The transforms for tiles of `tile` by `tile` outputs, which have (tile + 2)^2 positions, `step` elements
/// apart.
struct IntegerTransforms {
  static constexpr int kMostSide = 6;

  int tile;
  /// Along each axis, position i of transformed weights is the sum of tap k times filter_matrix[i][k].
  int filter_matrix[kMostSide][3];
  /// Results must be smaller than this either way.
  int32_t result_limit;
  /// From a pointer to each pixel of the tile. The channels are at least twice the lanes of a vector.
  void (*transform_input)(const uint8_t* const* pixels, int64_t channels, const Coding& coding, int16_t* out,
                          int64_t step);
  /// Whole vectors are read and written.
  void (*transform_output)(const int32_t* in, int64_t step, int64_t filters, int32_t* out,
                           int64_t pixel_pitch, int64_t line_pitch);
};

struct IntegerWinogradKernels {
  IntegerTransforms small;
  IntegerTransforms large;
};

}  // namespace sardonyx::cpu
