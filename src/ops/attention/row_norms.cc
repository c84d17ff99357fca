#include "ops/attention/row_norms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace sardonyx {
namespace {

/// The rows are short and often few, so the call of a kernel would cost more than its wider vectors save.
float sum_of_squares(const float* row, int64_t features, int64_t stride) {
  using Quad = float __attribute__((vector_size(16)));
  std::array<Quad, 2> sums{};
  constexpr int64_t kStep = sizeof(sums) / sizeof(float);
  int64_t i = 0;
  for (; stride == 1 && i + kStep <= features; i += kStep) {
    Quad low;
    Quad high;
    std::memcpy(&low, row + i, sizeof(low));
    std::memcpy(&high, row + i + kStep / 2, sizeof(high));
    sums = {sums[0] + low * low, sums[1] + high * high};
  }
  const Quad both = sums[0] + sums[1];
  float sum = (both[0] + both[1]) + (both[2] + both[3]);
  for (; i < features; ++i) sum += row[i * stride] * row[i * stride];
  return sum;
}

}  // namespace

float greatest_norm(const float* rows, int64_t count, int64_t pitch, int64_t features, int64_t stride) {
  // Covers the squares that underflow.
  float greatest = 1e-30F;
  for (int64_t row = 0; row < count; ++row) {
    const float squares = sum_of_squares(rows + row * pitch, features, stride);
    if (std::isnan(squares)) return squares;
    greatest = std::max(greatest, squares);
  }
  return std::sqrt(greatest);
}

}  // namespace sardonyx
