#include "ops/linear/row_products.h"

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

}  // namespace

void multiply_by_rows(const Tensor& left, RowReader read_row, Tensor& result, ThreadPool& pool) {
  if (result.size() == 0) return;
  const int64_t depth = left.dim(-1);
  const int64_t count = result.dim(-1);
  const int64_t left_rows = result.size() / count;
  const auto* factors = left.data<float>();
  auto* out = result.data<float>();
  pool.for_ranges(count, left.size() + depth, [&](int64_t begin, int64_t end) {
    std::vector<float> buffer(depth);
    for (int64_t row = begin; row < end; ++row) {
      const float* weights = read_row(row, buffer.data());
      for (int64_t i = 0; i < left_rows; ++i) out[i * count + row] = dot(factors + i * depth, weights, depth);
    }
  });
}

}  // namespace sardonyx
