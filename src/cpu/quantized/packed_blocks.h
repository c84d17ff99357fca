#pragma once

#include <memory>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/blocked/blocked.h"
#include "ops/quantize/matmul_nbits.h"

namespace sardonyx::cpu {

/// The weights of a MatMulNBits in the order in which its kernels read them. Scales and zero points take the
/// narrowest form that holds them all exactly, since the time of a product with one row is that of reading.
class BlockedWeights {
 public:
  BlockedWeights(const Lowering& lowering, const MatMulNBits::Settings& settings,
                 const MatMulNBits::Weights& source, const float* levels);

  const BlockedMatrix& matrix() const { return matrix_; }
  int64_t bundle_columns() const { return bundle_columns_; }
  int64_t bundles() const { return bundles_; }
  /// The depth in whole blocks.
  int64_t padded_depth() const { return matrix_.blocks * matrix_.block; }

 private:
  BlockedMatrix matrix_{};
  int64_t bundle_columns_;
  int64_t bundles_;
  PackedFloats memory_;
};

}  // namespace sardonyx::cpu
