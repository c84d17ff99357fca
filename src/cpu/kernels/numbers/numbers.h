#pragma once

#include <cstdint>

#include "ops/elementwise/element_loop.h"
#include "ops/elementwise/opcode.h"
#include "ops/linear/row_subtraction.h"
#include "sardonyx/dtype.h"

// The kernels for elementwise work on any type, and for work along an axis.
namespace sardonyx::cpu {

/// A loop that may be right only for some operands, such as int64s that fit an int32.
struct CheckedLoop {
  ElementLoop run = nullptr;
  /// Whether `run` is right for these. Null if it always is.
  bool (*accepts)(const Elements&) = nullptr;
};

/// What becomes of a line, which is the elements along an axis. NaN beats every number, and integers wrap.
enum class LineFunction : uint8_t {
  // One result of the line's type. These take the elements in any order.
  kSum,
  kSumOfSquares,
  kSumOfMagnitudes,
  kMax,
  kMin,
  kLogSumExp,
  /// In order, and in doubles if the elements are floats. So are kCumSum and kCumProd.
  kProduct,

  // One int64.
  kArgMax,
  kArgMin,

  // A line of results.
  kCumSum,
  kCumProd,
  kSoftmax,
  kLogSoftmax,
};

struct LineSettings {
  LineFunction function;
  /// Divides a sum of floats. With a reciprocal, a mean of ones would not be 1.
  double divisor = 1;
  /// Whether to start from the end, so that a running total goes backwards and the last of equals wins.
  bool is_reversed = false;
  /// Whether a running total leaves out the element in its own place.
  bool is_exclusive = false;
};

/// Lines that lie as rows or as columns. Either way, a pitch is the distance from one row to the next.
struct Lines {
  LineSettings settings;
  const void* in;
  int64_t in_pitch;
  void* out;
  int64_t out_pitch;
  int64_t count;
  /// At least 1.
  int64_t length;
};

/// The rows of a tile are a multiple of this many elements, which fill whole vectors of every type but bytes.
inline constexpr int64_t kTileUnit = 16;

struct LineKernel {
  void (*rows)(const Lines&) = nullptr;
  void (*columns)(const Lines&) = nullptr;
  /// `rows` may be slow or wrong for lines of up to this length, so those are turned into columns.
  int64_t longest_short_line = 0;
  /// Likewise, `columns` is given at least this many lines, and fewer are turned into rows.
  int64_t fewest_columns = kTileUnit;
  /// Whether `columns` takes only tiles, which are small and padded copies.
  bool needs_tiles = false;
};

/// Adjacent planes of an image that are normalised together. `out` may be `in`.
struct PlaneGroup {
  const float* in;
  int64_t planes;
  int64_t pixels;
  /// One of each for a plane.
  const float* scale;
  const float* bias;
  float epsilon;
  float* out;
};

/// Each search gives an empty result where the portable kernel is to be used.
struct NumberKernels {
  /// For kWhere, the type is that of the choices.
  CheckedLoop (*element_loop)(Opcode, DType);
  CheckedLoop (*conversion)(DType from, DType to);
  /// Returns false for a function that it lacks, even if `count` is zero.
  bool (*map_doubles)(const ElementFunction&, const double* in, int64_t count, double* out);
  LineKernel (*line_kernel)(LineFunction, DType);
  SubtractRows subtract_rows;
  /// False if float32 has not held the sums. Nothing has then been written.
  bool (*normalize_planes)(const PlaneGroup&);
};

}  // namespace sardonyx::cpu
