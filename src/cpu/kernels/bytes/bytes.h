#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"

// The vector kernels for 8-bit codes, under the same terms as those for float32. Signed codes are passed as
// their bytes. Every instruction set gives the same bits.
namespace sardonyx::cpu {

/// value = (code - zero) * scale, and code = clamp(round(value / scale) + zero, lowest, highest).
struct Coding {
  float scale = 1;
  int32_t zero = 0;
  int32_t lowest = 0;
  int32_t highest = 255;
  bool is_signed = false;
};

/// Rows to be turned from values into codes, or back. `out` is not `in`.
struct Recoding {
  const void* in;
  int64_t in_pitch;
  void* out;
  int64_t out_pitch;
  int64_t rows;
  int64_t columns;
  Coding coding;
};

/// One row of the sums or the products of two operands, as codes. `out` may be an operand.
struct CodePair {
  const uint8_t* a = nullptr;
  Coding a_coding;
  /// If null, the second operand is `b_values`.
  const uint8_t* b_codes = nullptr;
  Coding b_coding;
  Operand b_values;
  bool multiplies = false;
  int64_t count = 0;
  uint8_t* out = nullptr;
  Coding out_coding;
};

/// Where rows of a product's codes go. With an addend, both are decoded and added, and the sum is encoded.
struct CodeDestination {
  uint8_t* data = nullptr;
  int64_t pitch = 0;
  /// Rows like those of `data`, and possibly the same ones; or null.
  const uint8_t* addend = nullptr;
  int64_t addend_pitch = 0;
  /// Decodes the product's own codes, whose zero point stays what it was.
  float own_scale = 1;
  Coding addend_coding;
  Coding sum_coding;
};

/// What becomes of the integer sums of a product. Each array has an element for each column, and integers
/// wrap.
///   total = sum + offset - input_zero * weight_sum - weight_zero * row_sum
///   value = total * (input_scale * scale) + bias
struct Requantization {
  const int32_t* offsets;
  /// Unread if `input_zero` is 0.
  const int32_t* weight_sums;
  int32_t input_zero;
  /// Null for zeros.
  const int32_t* weight_zeros;
  /// If null, `reals` gets the totals, as int32.
  const float* scales;
  float input_scale;
  /// Null for zeros.
  const float* bias;
  /// If `codes` has no data, the values go here.
  Destination reals;
  /// The values are rounded with the zero and the bounds of `rounding`.
  CodeDestination codes;
  Coding rounding;
};

/// Sums for the rows and columns of a Requantization from `row` and `column` on. The last vector of a row is
/// read whole.
struct SumBlock {
  const int32_t* sums;
  int64_t pitch;
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
  /// One for each of `rows`, if there are weight zeros.
  const int32_t* row_sums = nullptr;
};

/// The least and the greatest of some values and zero. NaN is passed over.
struct Extremes {
  float lowest = 0;
  float highest = 0;
};

/// As PoolSegment, for a maximum. Without taps, that is the lowest code.
struct CodePoolSegment {
  const uint8_t* const* taps;
  int64_t tap_count;
  int64_t pixels;
  int64_t input_step;
  int64_t channels;
  uint8_t* out;
  int64_t out_pitch;
  bool is_signed;
};

/// What a word of each operand of an integer product holds. The right operand's are always signed.
enum class IntegerWord : uint8_t { kUnsignedBytes, kSignedBytes, kShorts };

/// Where a panel's first row and column lie in a Requantization.
struct PanelPlace {
  int64_t row = 0;
  int64_t column = 0;
  /// As in SumBlock.
  const int32_t* row_sums = nullptr;
};

/// Some columns of a matrix of codes, to be packed as one panel. Each weight is its code as a signed byte,
/// which is 128 less if the codes are unsigned.
struct CodePanel {
  const uint8_t* codes;
  int64_t pitch;
  /// Nothing is read from here on.
  const uint8_t* end;
  /// In codes.
  int64_t depth;
  int64_t columns;
  bool is_signed;
  /// One for each column, like the weights. They are taken off where words hold shorts.
  const int32_t* zeros;
  Word* panel;
  /// Gets the sum of each column of the panel.
  int32_t* sums;
};

/// Consecutive output pixels of a depthwise convolution. Its channels are taken in blocks of four vectors, of
/// which there is at least one. The last block may overlap the one before it.
struct CodeWindows {
  static constexpr int kBlockVectors = 4;
  /// The channel of its block that a lane of the weights is for.
  static constexpr int64_t channel_of(int64_t vector, int64_t lane) {
    return lane / 4 * 16 + vector * 4 + lane % 4;
  }

  /// Those of the first pixel.
  const uint8_t* const* taps;
  int64_t tap_pairs;
  int64_t pixels;
  int64_t input_step;
  int64_t channels;
  /// Signed codes count as 128 more than they are.
  bool is_signed;
  /// [block, pair, vector, lane]. A word has a short for each tap of the pair.
  const Word* weights;
  /// [pixels, channels]
  int32_t* sums;
};

struct Int8Kernels {
  Tiles tiles;
  IntegerWord word;
  /// As those of Tiles.
  void (*multiply_panel)(const PanelOperands&, const Requantization&, const PanelPlace&);
  void (*multiply_panels)(const PanelOperands&, const Requantization&, const PanelPlace&);
  void (*pack_panel)(const CodePanel&);
  /// The product of each row with one column, whose words are adjacent. The panel is not read.
  void (*sum_rows)(const PanelOperands&, const Word* column, int32_t* out);
  /// Each weight is an int16 with a zero above it, and the sums that it stores are int32. The zero point is
  /// taken off.
  void (*depthwise_row)(const DepthwiseRow&, const Coding& input);
  /// Null without vectors.
  void (*depthwise_windows)(const CodeWindows&);
  void (*requantize)(const Requantization&, const SumBlock&);
  const struct RoundedRowKernels* rounded_rows;
  /// Null unless words hold shorts.
  const struct IntegerWinogradKernels* winograd;
  /// Null unless words hold shorts, and the processor can also multiply pairs of bytes.
  const struct BytePairKernels* byte_pairs;
};

struct ByteKernels {
  void (*encode)(const Recoding&);
  /// To codes of 16 bits.
  void (*encode_shorts)(const Recoding&);
  void (*decode)(const Recoding&);
  void (*combine)(const CodePair&);
  /// From codes to codes, through a table of 256. Here `out` may be `in`.
  void (*look_up)(const Recoding&, const uint8_t* table);
  Extremes (*find_extremes)(const float* values, int64_t count);
  /// out = in ^ mask, as bytes and as 16-bit integers.
  void (*flip)(const uint8_t* in, int64_t count, uint8_t mask, uint8_t* out);
  void (*widen)(const uint8_t* in, int64_t count, uint8_t mask, int16_t* out);
  /// In these sums, signed codes count as 128 more than they are.
  int64_t (*sum_row)(const uint8_t* in, int64_t count, bool is_signed);
  void (*sum_columns)(const uint8_t* in, int64_t pitch, int64_t rows, int64_t columns, bool is_signed,
                      int32_t* out);
  void (*max_pool_segment)(const CodePoolSegment&);
  /// out[column, row] = in[row, column]
  void (*transpose)(const uint8_t* in, int64_t in_pitch, int64_t rows, int64_t columns, uint8_t* out,
                    int64_t out_pitch);
};

}  // namespace sardonyx::cpu
