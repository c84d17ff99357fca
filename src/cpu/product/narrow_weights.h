#pragma once

#include <optional>

#include "cpu/kernels/matrices/narrow_tiles.h"
#include "cpu/product/matmul_plan.h"
#include "cpu/weight_memory.h"

namespace sardonyx::cpu {

/// A large matrix of floats that is kept as float16 or bfloat16, because that holds each of its elements
/// exactly. A product with few rows waits for memory, so it then takes half the time.
class NarrowWeights {
 public:
  /// For a MatMul whose weights are a matrix. Nothing if 16 bits cannot hold that, or would not repay
  /// widening it in each run.
  static std::optional<NarrowWeights> of_product(const Lowering& lowering);

  /// The step points to these weights.
  Step plan(const MatMulPlan& plan) const;

 private:
  NarrowWeights(const PanelLayout& layout, const NarrowTiles& tiles) : layout_(layout), tiles_(&tiles) {}

  /// Where the layout puts the panel at that column, in the block that has those rows.
  int64_t offset(int64_t first_row, int64_t rows, int64_t column) const {
    return first_row * (layout_.size() / layout_.depth()) + column * rows;
  }
  void pack(const float* matrix, Range panels, uint16_t* packed) const;
  /// `widened` has room for a panel of floats.
  void multiply(const Tiles& floats, PanelOperands job, const PanelLayout::Stage& stage,
                const Destination& out, float* widened) const;

  PanelLayout layout_;
  const NarrowTiles* tiles_;
  PackedFloats data_;
};

}  // namespace sardonyx::cpu
