#pragma once

#include <cstdint>

// The innermost loops of a product with a matrix that is decoded a few rows at a time.
namespace sardonyx {

/// out[i * out_pitch + j] = the dot product of row i of `left` and row j of `weights`.
struct RowBlock {
  const float* left;
  int64_t left_rows;
  const float* weights;
  int64_t weight_rows;
  int64_t depth;
  float* out;
  int64_t out_pitch;
};

/// out = (code - zero point) * scale, for blocks of unsigned codes that share bytes, lowest bits first.
struct CodedBlocks {
  /// Every block's size is a multiple of this.
  static constexpr int64_t kLeastSize = 16;

  const uint8_t* codes;
  /// 4 or 8.
  int bits;
  int64_t count;
  int64_t size;
  /// One of each for a block.
  const float* scales;
  const float* zero_points;
  float* out;
};

struct RowArithmetic {
  /// A sum's bits must not depend on the other rows of its block.
  void (*multiply)(const RowBlock&);
  /// Null if there is nothing faster than CodeLevels.
  void (*decode)(const CodedBlocks&) = nullptr;
};

}  // namespace sardonyx
