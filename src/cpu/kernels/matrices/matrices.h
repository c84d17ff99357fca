#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "ops/attention/state_update.h"
#include "ops/linear/row_block.h"

// Products of any element type, products that do not repay packing, and the steps of recurrent layers. An
// element of eight bytes takes two words. Only floats may have a Destination that clamps.
namespace sardonyx::cpu {

/// Matrices that lie at equal distances, in words.
struct MatrixStack {
  const Word* data;
  int64_t pitch;
  int64_t step = 0;
};

/// Products of [rows, depth] by [depth, columns], whose results lie one below another. Lengths count
/// elements.
struct StackedProducts {
  MatrixStack left;
  MatrixStack right;
  int64_t count = 1;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Destination out;
};

/// The most rows for which multiply_in_place() reads a right operand only once.
inline constexpr int64_t kRowsInPlace = 12;
/// Up to this depth, it is also the fastest way for long rows.
inline constexpr int64_t kShallowDepth = 4;

/// The products of one element type. Integers wrap.
struct ProductKernels {
  /// Of one element.
  int64_t words;
  /// Of one vector.
  int64_t elements;
  /// Their columns count words, and their depth counts elements and is a single segment. Null for floats,
  /// which have Kernels::float_tiles.
  const Tiles* tiles;
  /// Gives the bits that the tiles give for one block of the depth.
  void (*multiply_in_place)(const StackedProducts&);
  /// The right operands are given as [columns, depth]. Vectors lie along the depth, so the bits differ from
  /// those of the tiles.
  void (*multiply_by_columns)(const StackedProducts&);
};

/// One step of an LSTM with the usual activations, for some samples.
struct LstmCells {
  /// Each row has the input, output, forget and candidate gates, before their activations.
  const float* gates;
  int64_t gates_pitch;
  /// Both are [samples, size]. The cell state is updated, and the hidden state is written.
  float* cell;
  float* hidden;
  int64_t samples;
  int64_t size;
};

struct MatrixKernels {
  ProductKernels floats;
  ProductKernels doubles;
  ProductKernels ints32;
  ProductKernels ints64;
  /// Tiles of floats that sum (left - right)² in place of left * right, over a single segment.
  const Tiles* distance_tiles;
  /// Cuts rows into adjacent panels of [rows, width]. The width is in whole vectors.
  void (*copy_to_panels)(const Word* in, int64_t pitch, int64_t rows, int64_t panels, int64_t width,
                         Word* out);
  void (*advance_lstm)(const LstmCells&);
  void (*update_state)(const StateUpdate&);
  RowArithmetic rows;
  const struct CacheKernels* caches;
};

}  // namespace sardonyx::cpu
