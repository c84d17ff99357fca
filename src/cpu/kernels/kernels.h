#pragma once

#include <cstdint>
#include <limits>

#include "ops/elementwise/opcode.h"

// The float32 vector kernels. They know nothing of graphs, tensors or threads, touch no memory beyond what
// their arguments describe, and need no alignment. Counts, strides and pitches are in elements.
namespace sardonyx::cpu {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Where rows of sums go: out = clamp(sum + bias + addend). NaN stays NaN.
struct Destination {
  float* data = nullptr;
  int64_t pitch = 0;
  /// One for each column, or null.
  const float* bias = nullptr;
  /// Rows like those of `data`, and possibly the same ones; or null.
  const float* addend = nullptr;
  int64_t addend_pitch = 0;
  float lowest = -kInfinity;
  float highest = kInfinity;

  bool clamps() const { return lowest != -kInfinity || highest != kInfinity; }
  Destination at(int64_t row, int64_t column) const {
    Destination part = *this;
    part.data += row * pitch + column;
    if (bias) part.bias += column;
    if (addend) part.addend += row * addend_pitch + column;
    return part;
  }
  /// For a product whose depth is taken in blocks, each of which adds to what the one before has stored. The
  /// sum starts from the addend, so it is rounded at the addend's size once for each block.
  Destination partial(bool is_first_block, bool is_last_block) const {
    Destination part = *this;
    if (!is_first_block) {
      part.addend = data;
      part.addend_pitch = pitch;
    }
    if (!is_last_block) {
      part.bias = nullptr;
      part.lowest = -kInfinity;
      part.highest = kInfinity;
    }
    return part;
  }
};

/// Four bytes along the depth of a product: a float, two bfloat16s or four bytes. Only a register tile looks
/// inside one, so the same code packs and walks the operands of each kind.
using Word = float;

/// Rows of a left operand, read where they lie, and one panel of a right operand.
struct PanelOperands {
  /// Row i is the segments of `segment_length` words at rows[i] + shift + segment_offsets[j].
  const Word* const* rows;
  int64_t row_count;
  int64_t shift;
  const int64_t* segment_offsets;
  int64_t segment_count;
  int64_t segment_length;
  /// [segment_count * segment_length, columns rounded up to whole vectors].
  const Word* panel;
  /// The panel after this one, which is prefetched meanwhile. It is never read.
  const Word* upcoming;
  int64_t columns;
};

/// How many adjacent panels multiply_panels() takes for this many rows; 1 if it does not take that many.
constexpr int64_t panels_together(int64_t rows) { return rows == 1 ? 4 : rows <= 3 ? 2 : 1; }

/// The register tiles of one kind of product.
struct Tiles {
  int lanes;
  /// The most vectors that a panel may be wide, and the rows of the tile for each width from 1.
  int most_panel_vectors;
  int tile_rows[4];
  /// The width with the fastest tile, at which panels can be taken together; zero if they cannot.
  int usual_panel_vectors = 0;
  /// Whether panels are as wide as they may be, even where narrower ones would be faster.
  bool has_fixed_width = false;
  /// Tiles with float sums have these. Others are called by the code that knows their kind of destination,
  /// and get their whole depth at once, since that has no room for partial sums.
  void (*multiply_panel)(const PanelOperands&, const Destination&) = nullptr;
  /// For panels_together() whole panels of the usual width. The results have the same bits.
  void (*multiply_panels)(const PanelOperands&, const Destination&) = nullptr;
};

struct Bfloat16Kernels {
  Tiles tiles;
  /// Rounds rows of floats to pairs of bfloat16s. An odd row ends with a zero. `out` may be `in`, at one
  /// pitch.
  void (*narrow_rows)(const float* in, int64_t in_pitch, int64_t rows, int64_t length, Word* out,
                      int64_t out_pitch);
  /// The same, but each word pairs a column of `even` with that of `odd`, which is null for zeros.
  void (*narrow_two_rows)(const float* even, const float* odd, int64_t length, Word* out);
};

/// The outputs that a depthwise kernel computes together: as many sums as leave registers for the widest row
/// of weights, an input and a spare.
inline constexpr int kDepthwisePixels = 7;

/// One output row of a channels-last convolution that is depthwise, or has groups narrower than a vector.
struct DepthwiseRow {
  /// The input rows that the kernel reaches, each [input_width, channels], and for each its weights,
  /// [kernel_width, group_size, channels].
  const void* const* rows;
  const Word* const* weights;
  int64_t row_count;
  int64_t channels;
  /// The channels of a group, which has as many filters. It divides the lanes of a vector.
  int64_t group_size;
  int64_t input_width;
  int64_t output_width;
  int64_t kernel_width;
  int64_t stride;
  int64_t dilation;
  int64_t pad_begin;
  /// A pixel of padding.
  const void* zeros;
  /// A row of it for each pixel. It has no addend.
  Destination out;
  /// Whether the last input row and the output row lie beyond the caches of the core, and so are prefetched.
  bool is_far = false;
};

/// Sums of what Kernels::measure_pixels gives for a tile's pixels.
struct TileSquares {
  float total;
  /// Inside the tile's border lie blocks of 2x2 pixels. Block (y, x) is in the window of each output from
  /// (2y, 2x) to (2y + 1, 2x + 1).
  float blocks[2][2];
};

/// The transforms of Winograd's F(m, 3), whose tiles have (m + 2)^2 positions, `step` elements apart.
struct WinogradKernels {
  /// From 9 taps of `count` weights each.
  void (*transform_weights)(const float* taps, int64_t tap_step, int64_t count, float* out, int64_t step);
  /// From a pointer to each pixel of the tile, which it measures on the way.
  TileSquares (*transform_input)(const float* const* pixels, int64_t channels, const float* scales,
                                 float* out, int64_t step);
  /// To the first `height` by `width` pixels of the tile. A row of `out` is a pixel of an image that is
  /// `image_width` wide.
  void (*transform_output)(const float* in, int64_t step, int64_t channels, const Destination& out,
                           int64_t image_width, int height, int width);
};

/// Rows of an elementwise operand.
struct Operand {
  const float* data = nullptr;
  /// Zero repeats one row.
  int64_t pitch = 0;
  /// Whether a row is one element repeated.
  bool is_splat = false;
};

/// out = opcode(a, b). `out` may be an operand.
struct Elementwise {
  Opcode opcode;
  Operand a;
  Operand b;
  float* out;
  int64_t out_pitch;
  int64_t rows;
  int64_t columns;
  float alpha = 1;
  float beta = 0;
};

/// NaN wins a maximum and a minimum.
enum class Reduction : uint8_t { kSum, kSumOfSquares, kMax, kMin };

/// Consecutive output pixels of a channels-last pooling that have the same taps inside the input.
struct PoolSegment {
  /// The first pixel's taps; at least one.
  const float* const* taps;
  int64_t tap_count;
  int64_t pixels;
  int64_t input_step;
  int64_t channels;
  float* out;
  int64_t out_pitch;
  /// A maximum, or else the sum over `divisor`.
  bool is_max;
  float divisor;
};

struct Normalization {
  /// One for each element of a row. The bias may be null.
  const float* scale;
  const float* bias;
  float epsilon;
  bool subtracts_mean;
  /// If not null, these get each row's mean and the inverse of its deviation.
  float* means = nullptr;
  float* factors = nullptr;
};

/// Whether float32 has held the sums behind it. False for NaN.
constexpr bool is_safe_variance(float with_epsilon) {
  return with_epsilon > 1e-30F && with_epsilon < kInfinity;
}

/// How a softmax's inputs come from a row: x = (keep ? in * scale : fill) + bias.
struct Scores {
  float scale = 1;
  /// Each has an element for each of the row's, or is null.
  const float* bias = nullptr;
  const bool* keep = nullptr;
  float fill = 0;
};

/// What exponentiate() found. If every input is minus infinity, so is `greatest`, and `sum` is NaN.
struct Exponentials {
  float greatest;
  float sum;
};

/// The kernels of one instruction set.
struct Kernels {
  int lanes;
  Tiles float_tiles;
  /// Null unless products are to be rounded to bfloat16.
  const Bfloat16Kernels* bfloat16;
  const struct BlockedFloatKernels* blocked_floats;
  const struct BlockedByteKernels* blocked_bytes;
  const struct ByteKernels* bytes;
  const struct Int8Kernels* int8;
  const struct NumberKernels* numbers;
  const struct ImageKernels* images;
  const struct MatrixKernels* matrices;
  const struct SparseTiles* sparse_tiles;
  const struct ChunkKernels* chunks;

  /// out[i] = dot(x, row i)
  void (*dot_rows)(const float* x, const float* rows, int64_t pitch, int64_t count, int64_t length,
                   float* out);
  /// out = the sum of weights[i] * row i
  void (*weigh_rows)(const float* weights, const float* rows, int64_t pitch, int64_t count, int64_t length,
                     float* out);
  /// out[column, row] = in[row, column]
  void (*transpose)(const float* in, int64_t in_pitch, int64_t rows, int64_t columns, float* out,
                    int64_t out_pitch);

  /// Does nothing but that many vector multiply-adds, to find the core's limit.
  float (*spin_multiply_adds)(int64_t count, float factor);

  void (*depthwise_row)(const DepthwiseRow&);
  WinogradKernels winograd_2;
  WinogradKernels winograd_4;
  /// out[i] = the sum of the squares of pixel i's channels, each first multiplied by its scale. `count` is a
  /// multiple of four.
  void (*measure_pixels)(const float* const* pixels, int64_t count, int64_t channels, const float* scales,
                         float* out);
  /// Stores one row of sums as a Destination asks.
  void (*finish_row)(const float* sums, int64_t columns, const Destination& out);
  void (*pool_segment)(const PoolSegment&);

  /// Whether elementwise() has arithmetic for a function.
  bool (*has_elementwise)(Opcode);
  void (*elementwise)(const Elementwise&);
  /// Null where the instruction set has no such conversion.
  void (*from_float16)(const uint16_t* in, int64_t count, float* out);
  void (*to_float16)(const float* in, int64_t count, uint16_t* out);

  /// out[i] = the reduction of row i, over `divisor`. With a reciprocal, a mean of ones would not be 1.
  void (*reduce_rows)(Reduction, const float* in, int64_t rows, int64_t length, float divisor, float* out);
  /// out[j] = the reduction of column j, over `divisor`
  void (*reduce_columns)(Reduction, const float* in, int64_t pitch, int64_t rows, int64_t columns,
                         float divisor, float* out);
  void (*normalize_rows)(const Normalization&, const float* in, int64_t rows, int64_t length, float* out);
  /// out = exp(x - the greatest x). `out` may be `in`.
  Exponentials (*exponentiate)(const Scores&, const float* in, int64_t length, float* out);
};

}  // namespace sardonyx::cpu
