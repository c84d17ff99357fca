#pragma once

#include <cstdint>
#include <variant>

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
  int64_t lengths[kMostAxes];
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

/// to[outer, tuple, inner] = from[outer, position of the tuple, inner], in units like those of CopyJob.
struct GatherJob {
  const void* from;
  void* to;
  int unit;
  int64_t count;
  Memory indices;
  int64_t tuples;
  /// Zero if all of `outer` share their tuples, and otherwise `tuples`.
  int64_t outer_tuples;
  /// The axes among which a tuple chooses.
  Axes chosen;
  int64_t inner;
  /// Set to 1 for an index that is out of range.
  int32_t* fault;
};

/// Along the middle axis of [outer, length, inner], with a block for each line.
struct SoftmaxJob {
  Memory in;
  Memory out;
  int64_t length;
  int64_t inner;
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

/// With a block for each group of each sample.
struct GroupNormJob {
  Memory in, scale, bias, out;
  int64_t groups;
  int64_t group_channels;
  int64_t pixels;
  float epsilon;
};

/// A block reduces `width` adjacent outputs, which is a power of two that is at most its threads.
struct ReduceJob {
  enum class Function : uint8_t { kSum, kSumOfMagnitudes, kSumOfSquares, kMax, kMin };

  Memory in, out;
  Function function;
  /// The result is divided by this, and then perhaps replaced by its square root.
  float divisor;
  bool takes_root;
  int width;
  int64_t outputs;
  int64_t terms;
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
  bool is_packed;
  bool is_max;
  bool counts_padding;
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
    int64_t input, output;
    /// Those of each output position in turn. Null if the axis is unchanged, and then there is one.
    const Tap* taps;
    int64_t tap_count;
  };

  Memory in, out;
  Axis axes[kAxes];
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

using Job = std::variant<ActivationJob, MapJob, CopyJob, GatherJob, SoftmaxJob, RowNormJob, GroupNormJob,
                         ReduceJob, PoolJob, DepthwiseJob, ResizeJob, ConvJob, ProductJob, AttentionJob>;

}  // namespace sardonyx::gpu
