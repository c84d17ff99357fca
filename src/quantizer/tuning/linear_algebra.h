#pragma once

#include <cstdint>
#include <cstring>

#include "base/platform/thread_pool.h"
#include "quantizer/quads.h"

// The heavy sums of error feedback, on the CPU provider's matrix product.
namespace sardonyx::quantizer::tuning {

inline constexpr int64_t kLanes = sizeof(Quad) / sizeof(float);

inline void add_quad(float* target, Quad term) {
  const Quad sum = load_quad(target) + term;
  std::memcpy(target, &sum, sizeof(sum));
}

/// Rows that are `pitch` apart.
struct MatrixView {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t pitch;

  float* row(int64_t index) const { return data + index * pitch; }
};

/// target += factor * source
void add_multiple(float* target, float factor, const float* source, int64_t count);

/// sums += left * right
void add_product(const MatrixView& sums, const MatrixView& left, const MatrixView& right);

/// sums += left * transpose(right). What lies below the diagonal of `sums` becomes meaningless.
void add_upper_product(const MatrixView& sums, const MatrixView& left, const MatrixView& right,
                       ThreadPool& pool);

/// Replaces the upper triangle of a positive definite matrix by the U for which the matrix is transpose(U) *
/// U.
void factor_cholesky(const MatrixView& matrix, ThreadPool& pool);

}  // namespace sardonyx::quantizer::tuning
