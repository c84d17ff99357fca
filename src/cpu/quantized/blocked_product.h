#pragma once

#include "cpu/product/gemm.h"
#include "cpu/quantized/packed_blocks.h"

namespace sardonyx::cpu {

/// A product with weights that stay quantised. In float32 it has the bits of a MatMul with the same weights.
class BlockedProduct {
 public:
  struct Call {
    /// The rows are adjacent.
    const float* left;
    int64_t rows;
    Destination out;
    ThreadPool& pool;
    float* scratch;
    /// Called for each piece of the result once it is written.
    FunctionRef<void(Range rows, Range columns)> finish;
  };

  /// With `levels`, as BlockedMatrix has them, the rows may not be rounded.
  BlockedProduct(const Lowering& lowering, const MatMulNBits::Settings& settings,
                 const MatMulNBits::Weights& source, const float* levels = nullptr);

  int64_t columns() const { return settings_.columns; }
  /// For profiles.
  const char* description(int64_t rows) const;
  int64_t scratch_floats(int64_t rows, int threads) const;
  void multiply(const Call& call) const;

 private:
  /// Into how many rows of bytes each row is rounded, if any.
  int64_t rounded_parts() const;
  /// Into how many parts the columns are cut.
  int64_t column_parts(int64_t rows, int threads) const;
  Range columns_of(int64_t parts, int64_t part) const;
  /// The room for one thread's unpacked panel.
  int64_t panel_floats() const;

  void multiply_few_rows(const Call& call) const;
  void multiply_with_panels(const Call& call) const;
  /// Unpacks each panel just before the tiles read it.
  void multiply_panels(const LeftRows& left, Range columns, const Destination& out, float* panel) const;
  void multiply_in_bytes(const Call& call) const;

  const Kernels& kernels_;
  MatMulNBits::Settings settings_;
  BlockedWeights weights_;
  PanelLayout layout_;
};

}  // namespace sardonyx::cpu
