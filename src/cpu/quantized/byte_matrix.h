#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/kernels/integer/rounded_rows.h"
#include "cpu/product/row_product.h"
#include "cpu/weight_memory.h"

namespace sardonyx::cpu {

/// A matrix of 8-bit weights. Each row that it multiplies is first rounded to 8 bits.
class ByteMatrix final : public RowProduct {
 public:
  /// `codes` are [depth, columns]. The zero points and the scales are one for all columns, or one for each.
  ByteMatrix(const Kernels& kernels, const Tensor& codes, std::span<const int64_t> zeros,
             std::span<const float> scales, ThreadPool& pool, WeightMemory& memory);

  int64_t scratch_words() const override;
  void multiply(const Call& call) const override;

 private:
  void pack_panel(const Tensor& codes, int64_t panel, int flip, Word* words) const;
  void multiply_part(const Call& call, Range rows, Range panels, Word* scratch) const;

  const RoundedRowKernels* kernels_;
  int64_t length_;
  int64_t depth_;
  /// The depth, in whole vectors.
  int64_t row_words_;
  int64_t columns_;
  int64_t panel_width_;
  PackedFloats words_;
  std::vector<int32_t> zeros_;
  std::vector<float> scales_;
};

}  // namespace sardonyx::cpu
