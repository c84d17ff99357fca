#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cpu/product/float_product.h"
#include "ops/nn/conv.h"

// The algorithms for channels-last convolution.
namespace sardonyx::cpu {

/// What an algorithm is built from, on loading.
struct ConvWeights {
  const Kernels& kernels;
  /// [filters, channels / groups, kernel...], with elements.
  const Tensor& tensor;
  const WindowAttributes& window;
  int64_t groups;
  ThreadPool& pool;
  /// Null for weights that are packed in each run.
  WeightMemory* memory = nullptr;

  /// Null unless the direct algorithm rounds its operands. A single channel would leave half of each pair
  /// idle.
  const Bfloat16Kernels* bfloat16() const {
    return memory && group_channels() > 1 ? bfloat16_for(kernels, group_channels() * taps()) : nullptr;
  }
  int64_t filters() const { return tensor.dim(0); }
  int64_t group_channels() const { return tensor.dim(1); }
  int64_t taps() const { return element_count(spatial_axes(tensor.shape())); }
};

struct ConvShapes {
  int64_t batch;
  int64_t channels;
  Window window;
  int threads;
  Epilogue::Bound epilogue;
};

/// What the epilogue needs to know of a node whose first term is a convolution, transposed or not.
inline Epilogue::MainOp convolution_main_op(const Lowering& lowering, bool takes_addend = true) {
  return {lowering.has_input(2) ? std::optional<size_t>(2) : std::nullopt, takes_addend};
}

/// Holds packed weights, and plans steps that read the image from input 0 and point into it.
using ConvPlanner = std::function<Step(const ConvShapes&)>;

/// Any convolution, as a product whose rows are read from the image in place.
ConvPlanner direct_convolution(const ConvWeights& weights);
int64_t direct_scratch_floats(const ConvShapes& shapes);
/// A few filters would leave most lanes of its tiles idle, so each is then multiplied along its depth. This
/// gives the time of one group of one pixel, in multiply-adds of vectors, if that way is the faster.
std::optional<int64_t> cost_as_dots(const ConvWeights& weights);

/// Whether each channel has one filter, in groups of one or of so few that several fit a vector.
bool has_narrow_groups(const Conv& conv, const Wire& weights, int64_t lanes);
/// One filter for each channel, in groups whose size divides the lanes of a vector. Its Destination takes no
/// addend.
ConvPlanner depthwise_convolution(const ConvWeights& weights);

/// The same for groups that may fill a vector, and for windows that suits_chunks() accepts.
ConvPlanner chunked_convolution(const ConvWeights& weights);

/// Null unless the groups are small, and the window is one that gains by a copy of each group.
ConvPlanner grouped_convolution(const ConvWeights& weights);

/// Null unless Winograd's algorithm suits the weights, and beats the direct one for an image of this size.
ConvPlanner winograd_convolution(const ConvWeights& weights, std::span<const int64_t> output_size);

}  // namespace sardonyx::cpu
