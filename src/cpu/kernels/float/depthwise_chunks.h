#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"

// A convolution over two axes, depthwise or in groups that fit a vector, on a chunk of its channels. The
// chunk's input lies by itself, with the padding at the sides written out, so no loop has a case for edges.
namespace sardonyx::cpu {

/// Some lines of the output.
struct ChunkLines {
  /// Line i of the input is in slot i % slots. Each slot has `slot_size` floats, and each pixel
  /// ChunkKernels::width of them.
  const float* ring;
  int64_t slots;
  int64_t slot_size;
  int64_t input_height;
  /// The line of the input at which the first window starts. It is negative in the padding.
  int64_t top;
  int64_t lines;
  int64_t output_width;
  /// Down, and then across.
  int64_t kernel[2];
  int64_t strides[2];
  int64_t dilations[2];
  /// The channels of a group, which has as many filters. It divides the lanes of a vector.
  int64_t group_size;
  /// [group_size, kernel[0], kernel[1], ChunkKernels::width]. The first axis counts turns: in turn t, channel
  /// c adds to the filter c ^ gray(t) ^ gray(group_size - 1), where gray(n) is n ^ n >> 1.
  const float* weights;
  int64_t vectors;
  /// A row of whole vectors for each pixel. It has a bias, and no addend.
  Destination out;
  /// Whether it lies beyond the first-level cache, and so is prefetched.
  bool is_far;
};

struct ChunkKernels {
  /// A slot must have the input of an output line that is longer by this much.
  static constexpr int64_t kSparePixels = 7;

  /// The channels of a chunk.
  int64_t width;
  /// Float tiles whose panels are that wide.
  Tiles tiles;
  void (*convolve)(const ChunkLines&);
  /// Copies short rows, fastest those of `width` floats.
  void (*copy_pixels)(const float* in, int64_t in_pitch, int64_t pixels, int64_t channels, float* out,
                      int64_t out_pitch);
};

}  // namespace sardonyx::cpu
