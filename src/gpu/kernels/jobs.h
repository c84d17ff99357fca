#pragma once

#include <cstdint>
#include <variant>

#include "gpu/kernels/divisor.h"
#include "ops/elementwise/opcode.h"

// The arguments of our own GPU kernels. They know nothing of graphs, and every job has elements to write.
// Strides and offsets count elements.
namespace sardonyx::gpu {

enum class Type : uint8_t { kFloat32, kFloat16, kBFloat16, kInt64, kInt32, kBool };

inline constexpr int kWarp = 32;
/// The adjacent elements that a thread takes together: 16 bytes of the narrowest floats.
inline constexpr int kPack = 8;
inline constexpr int kMostAxes = 8;

struct LaunchShape {
  /// Less than 2^31.
  int64_t blocks;
  /// Whole warps.
  int threads;
  int shared_bytes = 0;
};

/// Elements on the device.
struct Memory {
  void* data = nullptr;
  Type type = Type::kFloat32;
};

struct Axes {
  int rank = 0;
  Divisor lengths[kMostAxes];
};

struct Strides {
  int64_t along[kMostAxes];
};

/// A function that is common after a layer, and light enough to build into several kernels.
using Activation = ElementFunction;

/// One activation of dense floats, in whole packs. Unlike a MapJob, it keeps up with the memory.
struct ActivationJob {
  static constexpr int kMostPacksOfThread = 4;

  Memory in, out;
  Activation activation;
  int64_t packs;
  int packs_of_thread;
};

/// A chain of sums, products and activations in which each step reads the one before, on whole packs of one
/// float type. It too keeps up with the memory, since a thread starts all its loads at once.
struct StraightJob {
  static constexpr int kMostSteps = 5;
  static constexpr int kMostOperands = 3;

  struct Operand {
    enum class Kind : uint8_t {
      /// It has the result's shape.
      kDense,
      /// Its rows are whole packs.
      kRows,
      /// It has one element for each row, and rows are no shorter than a pack.
      kRepeated
    };

    const void* data;
    Kind kind;
    Axes axes;
    Strides strides;
  };

  Memory in, out;
  int64_t packs;
  int step_count;
  int operand_count;
  /// Each kAdd and kMul takes the next operand.
  ElementFunction steps[kMostSteps];
  Operand operands[kMostOperands];
};

/// A chain of elementwise operators, which a thread interprets on one pack of a row at a time.
struct MapJob {
  static constexpr int kMostInstructions = 10;
  static constexpr int kMostOperands = 32;

  struct Operand {
    Memory memory;
    /// Whether every pack is adjacent and aligned.
    bool is_packed;
    Strides strides;
  };
  struct Source {
    enum class Kind : uint8_t { kNone, kOperand, kResult };
    Kind kind = Kind::kNone;
    /// Of an operand, or of an earlier instruction.
    uint8_t index = 0;
  };
  struct Instruction {
    ElementFunction function;
    Source sources[3];
    /// Whether an instruction after the next reads the result.
    bool is_kept;
    /// The operand that receives the result.
    Source target;
  };

  /// At least one. Rows lie along the last.
  Axes axes;
  Divisor packs_of_row;
  int64_t packs;
  /// Whether to compute in int64, or else in float32.
  bool is_integral;
  int instruction_count;
  Instruction instructions[kMostInstructions];
  Operand operands[kMostOperands];
};

/// Copies a box of units, which take 1, 2, 4, 8 or 16 bytes and are what its strides count.
struct CopyJob {
  const void* from;
  void* to;
  int unit;
  int64_t count;
  Axes axes;
  Strides from_strides;
  Strides to_strides;
};

/// Copies planes whose rows are adjacent units in the source, and whose columns are in the target. A block
/// turns one tile over in shared memory. Units take 1, 2, 4 or 8 bytes.
struct TransposeJob {
  static constexpr int kThreads = 256;
  static constexpr int kTileBits = 12;

  const void* from;
  void* to;
  int unit;
  int64_t rows, columns;
  int64_t from_pitch, to_pitch;
  /// A tile has 2^column_bits columns, and 2^kTileBits units.
  int column_bits;
  /// The units between a tile's rows in shared memory.
  int tile_pitch;
  Divisor tiles_down, tiles_across;
  Axes planes;
  Strides from_strides, to_strides;
};

/// to[outer, tuple, inner] = from[outer, position of the tuple, inner], in units like those of CopyJob.
struct GatherJob {
  const void* from;
  void* to;
  int unit;
  int64_t count;
  Memory indices;
  Divisor tuples;
  /// Zero if all of `outer` share their tuples, and otherwise `tuples`.
  int64_t outer_tuples;
  /// The axes among which a tuple chooses.
  Axes chosen;
  Divisor inner;
  /// Set to 1 for an index that is out of range.
  int32_t* fault;
};

/// The lines along the middle axis of [outer, length, inner]. A long one may be cut into parts.
struct Lines {
  /// The elements that a thread keeps in registers.
  static constexpr int kHeld = 4 * kPack;

  int64_t length;
  Divisor inner;
  Divisor parts;
  int64_t part_length;
  /// The parts of all the lines.
  int64_t pieces;
  /// For each piece. A power of two: part of a warp, or the whole block.
  int threads;
  Divisor threads_divisor;
  /// Whether every piece is whole, adjacent packs.
  bool is_packed;
};

/// Its lines have one part.
struct SoftmaxJob {
  Memory in;
  Memory out;
  Lines lines;
  bool is_logarithmic;
};

/// Layer and RMS normalisation. The bias may be null.
struct RowNormJob {
  /// A thread keeps this many in registers, and reads any others once for each pass.
  static constexpr int kHeldPacks = 4;

  Memory in, scale, bias, out;
  int64_t rows;
  int64_t length;
  /// A power of two: part of a warp, or the whole block.
  int threads_of_row;
  bool subtracts_mean;
  float epsilon;
};

/// One job measures the parts of each group of each sample, and a second normalises the planes.
struct GroupNormJob {
  /// Of a part's differences from its group's first element.
  struct Moments {
    float mean;
    float squared_deviations;
  };

  Memory in, scale, bias, out;
  Moments* moments;
  Lines groups, planes;
  Divisor channels, group_channels;
  float epsilon;
  bool measures;
};

/// Lengths and strides count items, which are elements or packs. If the terms are cut into parts, the result
/// is [parts, outputs].
struct ReduceJob {
  enum class Function : uint8_t { kSum, kSumOfMagnitudes, kSumOfSquares, kMax, kMin };
  /// What lies side by side in an item.
  enum class Packing : uint8_t { kNone, kTerms, kOutputs };

  Memory in, out;
  Function function;
  Packing packing;
  /// The result is divided by this, and then perhaps replaced by its square root.
  float divisor;
  bool takes_root;
  /// A power of two that is at most the block's threads.
  int threads_of_sum;
  /// Whether those threads are adjacent, or else the threads of adjacent sums.
  bool sums_rows;
  Divisor outputs;
  /// The outputs times the parts.
  int64_t sums;
  int64_t terms, part_terms;
  Axes kept, reduced;
  Strides kept_strides, reduced_strides;
};

/// A window over three spatial axes, as in ops/nn/window.h.
struct Window3 {
  int64_t input[3], output[3], kernel[3], strides[3], dilations[3], pads_begin[3], pads_end[3];
};

/// On channels-last images, with a thread for each pack of a pixel's channels.
struct PoolJob {
  Memory in, out;
  Window3 window;
  int64_t channels;
  int64_t packs;
  Divisor packs_of_pixel, output_width, output_height;
  bool is_packed;
  bool is_max;
  bool counts_padding;
  /// Whether the leaner kernel will do: the window has two axes and no dilation, 32 bits hold its positions,
  /// and a pixel is one element or whole packs.
  bool is_plain;
};

/// A convolution of channels-last images with one filter for each channel, and no dilation. A thread has one
/// pack of channels for kPixels of a line. The weights are [height, width, channels], and the bias may be
/// null.
struct DepthwiseJob {
  static constexpr int kPixels = 4;
  static constexpr bool suits(int64_t width, int64_t stride) {
    return ((width == 3 || width == 5) && stride <= 2) || (width == 7 && stride == 1);
  }

  Memory in, weights, bias, out;
  Activation activation;
  /// Its first axis is idle.
  Window3 window;
  int64_t packs_of_pixel;
  int64_t threads;
};

/// A thread blends a pack of the last axis if that keeps its length, and otherwise one element.
struct ResizeJob {
  static constexpr int kAxes = 5;

  struct Tap {
    /// Negative, in a position's first tap, if the position takes `outside`.
    int32_t index;
    float weight;
  };
  struct Axis {
    int64_t input;
    /// Of the last axis, this counts threads.
    Divisor places;
    /// Those of each output position in turn. Null if the axis is unchanged, and then there is one.
    const Tap* taps;
    int64_t tap_count;
  };

  Memory in, out;
  Axis axes[kAxes];
  int64_t row_length;
  float outside;
  int64_t threads;
};

/// A thread for each output, for what the library refuses. The layouts are those of ConvProblem.
struct ConvJob {
  Memory x, weights, y;
  Window3 window;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  bool is_transposed;
  bool is_channels_first;
  int64_t count;
};

/// A thread for each output, for what the library refuses.
struct ProductJob {
  Memory x, weights, y;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t count;
  /// The strides count matrices.
  Axes batch;
  Strides x_strides, weights_strides;
  bool has_transposed_weights;
};

/// FusedAttention, with a block for each kQueries queries of a head. The scores never reach global memory.
struct AttentionJob {
  static constexpr int kQueries = 64;
  /// The keys that a block takes at a time, times the bytes of an element.
  static constexpr int kKeyTileBytes = 128;
  static constexpr int kMostFeatures = 128;
  static constexpr int kThreads = kQueries / 16 * kWarp;
  /// Added to each row in shared memory, so that the rows that a warp reads lie in different banks.
  static constexpr int kPaddingBytes = 16;

  /// As FusedAttention::View. The data of one that is omitted is null.
  struct View {
    void* data;
    int64_t sample_stride, head_stride, row_stride, column_stride, group;
  };
  /// One int64 for each sample, or null.
  struct Counts {
    const int64_t* data;
    int64_t stride;
  };

  Type type;
  View query, key, value, bias, keep, output;
  Counts key_counts, query_starts;
  int64_t heads, queries, keys;
  int key_features, value_features;
  /// 32, 64 or 128, and no fewer than either.
  int padded_features;
  /// At most 2^61.
  int64_t keys_before, keys_after;
  /// A power of two for the queries. `scale` is the rest, for their products.
  float query_factor;
  float scale, softcap, fill;
  /// Whether a row gives zeros, and not NaN, if all its scores are minus infinity; and if any is NaN or
  /// infinity.
  bool zeros_if_masked, zeros_if_undefined;
};

/// A convolution of 16-bit channels-last images on the tensor cores, as a product of [rows, depth] by the
/// transpose of [columns, depth]: y = activation(sum + bias + addend). A block computes one tile of y, over
/// one part of the depth. If there are several parts, a second job adds them up. 32 bits hold every offset.
struct TiledJob {
  struct Tile {
    int rows, columns;
    /// The steps that shared memory holds at once.
    int stages;
  };
  /// Only the first can take channels that are not whole packs.
  static constexpr Tile kTiles[] = {{128, 64, 3}, {128, 128, 3}, {64, 64, 4}, {64, 32, 6}, {32, 32, 8}};
  static constexpr int kThreads = 4 * kWarp;
  /// The depth of one step.
  static constexpr int kStep = 64;
  /// Added to each row of sums in shared memory, so that the rows that a warp writes lie in different banks.
  static constexpr int kPadding = 8;

  struct Axis {
    int input, stride, dilation, padding;
    Divisor output;
  };

  /// The weights never change. The bias and the addend may be null.
  Memory x, weights, bias, addend, y;
  /// [parts, rows, columns], or null for one part.
  float* partial_sums;
  Activation activation;
  /// The columns are whole packs.
  int rows, columns, depth;
  Divisor channels, window_width;
  Axis down, across;
  int tile;
  Divisor tiles_down, tiles_across;
  int parts, part_steps;
  bool adds_parts;
};

using Job = std::variant<ActivationJob, StraightJob, MapJob, CopyJob, TransposeJob, GatherJob, SoftmaxJob,
                         RowNormJob, GroupNormJob, ReduceJob, PoolJob, DepthwiseJob, ResizeJob, ConvJob,
                         ProductJob, AttentionJob, TiledJob>;

}  // namespace sardonyx::gpu
