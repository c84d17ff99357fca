#pragma once

#include <cstddef>

#include "cpu/kernels/kernels.h"

// Products with a right operand that is quantised in blocks of its depth, and stays so in memory.
namespace sardonyx::cpu {

/// The vectors of columns that lie together, as a bundle.
inline constexpr int kBundleVectors = 4;
/// A block is a multiple of the least, and no deeper than the most.
inline constexpr int64_t kLeastBlock = 16;
inline constexpr int64_t kMostBlock = 256;

/// weight = (code - zero point) * scale. The bundles follow one another, each as a record for each block, so
/// a product reads memory straight through. A record has a scale for each column of the bundle, then any zero
/// points, then rows of 32-bit words, one for each column. A word has 32 / bits consecutive codes: the first
/// four in the low bits of its four bytes, and any others in their high bits.
struct BlockedMatrix {
  enum class Scales : uint8_t { kFloat32, kFloat16, kBfloat16 };
  enum class ZeroPoints : uint8_t { kShared, kBytes, kFloats };

  const std::byte* record(int64_t bundle, int64_t index) const {
    return data + (bundle * blocks + index) * record_bytes;
  }

  const std::byte* data;
  /// 4 or 8.
  int bits;
  int64_t block;
  int64_t blocks;
  Scales scales;
  ZeroPoints zero_points;
  /// A whole number that a byte holds.
  float shared_zero_point;
  int64_t zero_points_offset;
  int64_t codes_offset;
  int64_t record_bytes;
  /// Null, or the 16 values that 4-bit codes stand for: weight = levels[code] * scale.
  const float* levels;
};

/// Up to this many rows, decoding weights in registers is faster than unpacking them into panels.
inline constexpr int64_t kFewRows = 4;

/// At most kFewRows, one right after another, which zeros fill up to whole blocks.
struct FewRows {
  const float* data;
  int64_t count;
  int64_t depth;
  /// The bits are those of tiles that take this many unpacked rows of weights at a time.
  int64_t panel_depth;
};

struct BlockedFloatKernels {
  /// Writes the weights as a panel of float tiles. `first_row` and `rows` are multiples of kLeastBlock, and
  /// `first_column` of the lanes.
  void (*unpack)(const BlockedMatrix&, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns,
                 float* panel);
  /// Takes `columns` from a bundle on. `out` is that of the first of them.
  void (*multiply)(const BlockedMatrix&, const FewRows&, int64_t bundle, int64_t columns,
                   const Destination& out);
};

/// A block of a left row that is rounded to signed bytes: element = code * scale.
struct BlockSummary {
  float scale;
  float sum_of_codes;
};

/// Each row comes right after the one before, and has the codes and then the summary of each block.
struct RoundedRows {
  const std::byte* data;
  int64_t count;
  /// How many adjacent rows add up to one row of the operand: 1, or 2 with what the first leaves over.
  int64_t parts;
};

constexpr int64_t rounded_row_bytes(const BlockedMatrix& matrix) {
  return matrix.blocks * (matrix.block + int64_t{sizeof(BlockSummary)});
}

/// The sums within a block are exact, so a row's result does not depend on the other rows.
struct BlockedByteKernels {
  /// Writes `parts` rounded rows. Zeros fill up the last block.
  void (*round_row)(const BlockedMatrix&, const float* row, int64_t depth, int64_t parts, std::byte* out);
  /// Takes `columns` from a bundle on. `out` is that of the first of them.
  void (*multiply)(const BlockedMatrix&, const RoundedRows&, int64_t bundle, int64_t columns,
                   const Destination& out);
};

}  // namespace sardonyx::cpu
