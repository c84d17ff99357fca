#pragma once

#include <vector>

#include "base/shape.h"
#include "cpu/kernels/images/images.h"

namespace sardonyx::cpu {

/// Holds the tables of a PointTaps.
template <class T>
class TapTable {
 public:
  /// Makes room, in which every tap is left out.
  PointTaps<T> reset(int64_t taps, int64_t points, int64_t lanes) {
    const int64_t pitch = round_up(points, lanes);
    pixels_.assign(taps * pitch, -1);
    weights_.resize(taps * pitch);
    return {
        .pixels = pixels_.data(), .weights = weights_.data(), .taps = taps, .pitch = pitch, .points = points};
  }

 private:
  std::vector<int32_t> pixels_;
  std::vector<T> weights_;
};

/// Whether the sampling kernels can number the pixels of an image with these lengths.
inline bool can_be_sampled(std::span<const int64_t> lengths) {
  constexpr size_t kMostAxes = 3;
  for (const int64_t length : lengths) {
    if (length == 0 || length > SampledAxis::kMostLength) return false;
  }
  return lengths.size() <= kMostAxes && element_count(lengths) <= INT32_MAX;
}

}  // namespace sardonyx::cpu
