#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "quantizer/coding.h"

// Summaries of numbers that stream by, in memory of a fixed size.
namespace sardonyx::quantizer {

/// The least and the greatest of some numbers. Both are NaN if any number is, and nothing if there are none.
std::optional<Range> find_extremes(std::span<const float> values);

/// Counts in equal bins on both sides of zero. To make room for larger numbers, pairs of bins merge.
class Histogram {
 public:
  static constexpr int64_t kBins = 8192;

  /// `extremes` are those of the values, and finite.
  void add(std::span<const float> values, Range extremes);

  /// Bin i starts at (i - kBins / 2) * bin_width(). Exact zeros are not among the counts.
  const std::vector<uint64_t>& counts() const { return counts_; }
  double bin_width() const { return bin_width_; }
  uint64_t zero_count() const { return zero_count_; }
  Range extremes() const { return extremes_; }

 private:
  std::vector<uint64_t> counts_;
  double bin_width_ = 0;
  uint64_t zero_count_ = 0;
  Range extremes_;
};

/// The range that holds this percentage of the numbers. If `is_symmetric`, it goes by their magnitudes.
Range percentile_range(const Histogram& histogram, double percentile, bool is_symmetric);

/// Of the ranges that end on the edges of `bins` bins, the one whose `levels` levels are nearest to the
/// numbers in the sense of Kullback and Leibler.
Range entropy_range(const Histogram& histogram, int64_t bins, int64_t levels);

}  // namespace sardonyx::quantizer
