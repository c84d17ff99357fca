#pragma once

#include <span>

#include "ops/core/op.h"
#include "ops/linear/row_block.h"
#include "ops/quantize/code_levels.h"

namespace sardonyx {

/// The product with a matrix [N, K] of 4-bit codes, the high half of a byte first. Each code names one of 16
/// levels, and each block of the flattened matrix has a scale.
class MatMulBnb4 final : public FloatOp {
 public:
  enum Input : uint8_t { kLeft, kCodes, kScales };

  explicit MatMulBnb4(AttributeReader& attributes);

  int64_t multiply_adds(std::span<const Fact* const> /*inputs*/, int64_t output_size) const override {
    return output_size * depth;
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  void compute_with(const RowArithmetic& arithmetic, KernelContext& context) const;

  /// Whether a row of the matrix gives a column of the result.
  const bool is_transposed;
  const int64_t depth;
  const int64_t columns;
  /// A power of two, and at least 16.
  const int64_t block_size;
  /// They are constants of the program.
  const std::span<const float, 16> levels;

 private:
  int64_t code_count_;
  CodeLevels decoder_;
};

}  // namespace sardonyx
