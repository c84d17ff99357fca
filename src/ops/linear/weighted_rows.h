#pragma once

#include <algorithm>
#include <cstdint>

namespace sardonyx {

/// Rows whose length is a multiple of this are the fastest.
inline constexpr int64_t kRowBlock = 32;

/// out[i] = the sum over k < depth of weights[k * weight_step] * rows[k * width + i], for i < width.
template <class T>
void sum_weighted_rows(const T* weights, int64_t weight_step, const T* rows, int64_t depth, int64_t width,
                       T* out) {
  int64_t first = 0;
  // A block of fixed length stays in vector registers.
  for (; first + kRowBlock <= width; first += kRowBlock) {
    T sums[kRowBlock] = {};
    for (int64_t k = 0; k < depth; ++k) {
      const T weight = weights[k * weight_step];
      const T* row = rows + k * width + first;
#pragma GCC unroll 32
      for (int64_t i = 0; i < kRowBlock; ++i) sums[i] += weight * row[i];
    }
    std::copy_n(sums, kRowBlock, out + first);
  }
  if (first == width) return;
  std::fill(out + first, out + width, T{});
  for (int64_t k = 0; k < depth; ++k) {
    const T weight = weights[k * weight_step];
    for (int64_t i = first; i < width; ++i) out[i] += weight * rows[k * width + i];
  }
}

}  // namespace sardonyx
