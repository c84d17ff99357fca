#include "ops/linear/row_products.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

namespace sardonyx {
namespace {

/// Several sums side by side, which a compiler can keep in vectors.
float dot(const float* a, const float* b, int64_t count) {
  constexpr int kLanes = 16;
  std::array<float, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  float rest = 0;
  for (; i < count; ++i) rest += a[i] * b[i];
  return std::accumulate(sums.begin(), sums.end(), rest);
}

void multiply_block_plainly(const RowBlock& block) {
  for (int64_t row = 0; row < block.weight_rows; ++row) {
    for (int64_t i = 0; i < block.left_rows; ++i) {
      block.out[i * block.out_pitch + row] =
          dot(block.left + i * block.depth, block.weights + row * block.depth, block.depth);
    }
  }
}

}  // namespace

void multiply_by_rows(const Tensor& left, RowReader read_rows, const RowArithmetic& arithmetic,
                      Tensor& result, ThreadPool& pool) {
  if (result.size() == 0) return;
  const int64_t depth = left.dim(-1);
  const int64_t count = result.dim(-1);
  const int64_t left_rows = result.size() / count;
  // Few rows of weights stay in the first-level cache. Many repay reading a large left operand.
  constexpr int64_t kFewRows = 4;
  constexpr int64_t kManyRows = 32;
  const int64_t step = left_rows <= kFewRows ? kFewRows : kManyRows;
  pool.for_ranges(ceil_div(count, step), step * (left.size() / 8 + depth), [&](int64_t begin, int64_t end) {
    Tensor buffer(DType::kFloat32, {std::min(step, count), depth});
    for (int64_t first = begin * step; first < std::min(end * step, count); first += step) {
      const int64_t rows = std::min(step, count - first);
      arithmetic.multiply({.left = left.data<float>(),
                           .left_rows = left_rows,
                           .weights = read_rows(first, rows, buffer.data<float>()),
                           .weight_rows = rows,
                           .depth = depth,
                           .out = result.data<float>() + first,
                           .out_pitch = count});
    }
  });
}

RowArithmetic plain_row_arithmetic() { return {.multiply = multiply_block_plainly}; }

}  // namespace sardonyx
