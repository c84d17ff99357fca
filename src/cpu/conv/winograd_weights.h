#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cpu/conv/convolution.h"

namespace sardonyx::cpu {

/// The weights of a 3x3 convolution, packed for Winograd's algorithm and for the outputs that it cannot give.
struct WinogradWeights {
  static constexpr int64_t kTaps = 9;
  static constexpr int64_t kMostPositions = 36;

  /// Nothing unless the algorithm suits the weights, and beats the direct one for an image of this size.
  static std::optional<WinogradWeights> pack(const ConvWeights& source, std::span<const int64_t> output_size);

  int64_t side() const { return tile + 2; }
  int64_t positions() const { return side() * side(); }
  const float* of_position(int64_t position) const { return data.get() + position * layout.size(); }
  /// As the file has them.
  const float* of_tap(int64_t tap) const { return of_position(positions() + tap); }

  const Kernels& kernels;
  const WinogradKernels& transforms;
  /// The outputs on each side of a tile.
  int64_t tile;
  /// Of one position or tap.
  PanelLayout layout;
  PackedFloats data;
  /// How much each channel matters to the filters, from 2^-10 to 2^10.
  std::vector<float> channel_scales;
  /// A pixel of padding, or of sums.
  std::vector<float> zeros;
};

}  // namespace sardonyx::cpu
