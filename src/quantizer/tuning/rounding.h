#pragma once

#include <span>
#include <vector>

#include "quantizer/coding.h"
#include "quantizer/tuning/moments.h"

// Choosing the scales and the codes of a layer's weights.
namespace sardonyx::quantizer::tuning {

/// The codes that weights may take.
struct CodeGrid {
  DType dtype;
  int lowest;
  int highest;
  /// Otherwise zero lies midway.
  bool has_zero_points = false;
  /// Along the summed axis. Zero for one scale in each output channel.
  int64_t block_size = 0;
};

/// Searches for the scales with the least error. With `feedback`, each weight then makes up for the errors of
/// those before it. `least_scales` is empty or has one for each output channel.
CodedTensor round_weights(const Layer& layer, const CodeGrid& grid, const Feedback* feedback,
                          std::span<const float> least_scales, ThreadPool& pool);

/// The layer's bias, less the mean error that the codes cause in each channel. `means` is Moments::means().
Tensor corrected_bias(const Layer& layer, const CodedTensor& coded, std::span<const double> means);

}  // namespace sardonyx::quantizer::tuning
