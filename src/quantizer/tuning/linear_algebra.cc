#include "quantizer/tuning/linear_algebra.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/cpu_provider.h"
#include "cpu/product/gemm.h"

namespace sardonyx::quantizer::tuning {
namespace {

/// A right operand, packed for the product.
class PackedOperand {
 public:
  PackedOperand(const cpu::MatrixSource& source, int64_t depth, int64_t columns, ThreadPool& pool)
      : layout_(kernels(), depth, columns), words_(DType::kFloat32, {layout_.size()}) {
    layout_.pack(source, words_.data<float>(), pool);
  }

  /// Adds to these rows of `sums`, in at least the columns from `first_column` on.
  void add_to(const MatrixView& sums, const MatrixView& left, cpu::Range rows, int64_t first_column) const {
    float* out = sums.row(rows.begin);
    layout_.multiply(left.row(rows.begin), left.pitch, rows.size(), words_.data<float>(),
                     {first_column - first_column % layout_.panel_width(), sums.columns},
                     {.data = out, .pitch = sums.pitch, .addend = out, .addend_pitch = sums.pitch});
  }

 private:
  static const cpu::Kernels& kernels() {
    static const cpu::Kernels table = default_kernels();
    return table;
  }

  cpu::PanelLayout layout_;
  Tensor words_;
};

/// Finishes some rows of the factor, from which all earlier rows have been subtracted.
void factor_rows(const MatrixView& matrix, int64_t begin, int64_t end) {
  for (int64_t k = begin; k < end; ++k) {
    float* row = matrix.row(k);
    for (int64_t above = begin; above < k; ++above)
      add_multiple(row + k, -matrix.row(above)[k], matrix.row(above) + k, matrix.columns - k);
    const float inverse = 1 / std::sqrt(row[k]);
    for (int64_t column = k; column < matrix.columns; ++column) row[column] *= inverse;
  }
}

}  // namespace

void add_multiple(float* target, float factor, const float* source, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) add_quad(target + i, factor * load_quad(source + i));
  for (; i < count; ++i) target[i] += factor * source[i];
}

void add_product(const MatrixView& sums, const MatrixView& left, const MatrixView& right) {
  const PackedOperand packed({right.data, right.pitch, 1}, right.rows, right.columns, ThreadPool::serial());
  packed.add_to(sums, left, {0, sums.rows}, 0);
}

void add_upper_product(const MatrixView& sums, const MatrixView& left, const MatrixView& right,
                       ThreadPool& pool) {
  constexpr int64_t kRowsOfTask = 96;
  const PackedOperand packed({right.data, 1, right.pitch}, right.columns, right.rows, pool);
  pool.for_each(ceil_div(sums.rows, kRowsOfTask), [&](int64_t task, int /*thread*/) {
    const int64_t begin = task * kRowsOfTask;
    packed.add_to(sums, left, {begin, std::min(begin + kRowsOfTask, sums.rows)}, begin);
  });
}

void factor_cholesky(const MatrixView& matrix, ThreadPool& pool) {
  constexpr int64_t kBand = 64;
  std::vector<float> columns(matrix.rows * kBand);
  std::vector<float> negated(columns.size());
  for (int64_t begin = 0; begin < matrix.rows; begin += kBand) {
    const int64_t end = std::min(begin + kBand, matrix.rows);
    factor_rows(matrix, begin, end);
    const int64_t rest = matrix.rows - end;
    if (rest == 0) break;
    for (int64_t i = 0; i < rest * kBand; ++i) {
      columns[i] = matrix.row(begin + i % kBand)[end + i / kBand];
      negated[i] = -columns[i];
    }
    add_upper_product({matrix.row(end) + end, rest, rest, matrix.pitch}, {negated.data(), rest, kBand, kBand},
                      {columns.data(), rest, kBand, kBand}, pool);
  }
}

}  // namespace sardonyx::quantizer::tuning
