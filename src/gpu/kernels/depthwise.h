#pragma once

#include "gpu/kernels/activation.h"

namespace sardonyx::gpu {

/// With the width and the stride fixed, a line of input is read once for all the pixels and taps that use it.
template <class T, int kWidth, int kStride>
SARDONYX_DEVICE void run_depthwise(const DepthwiseJob& job) {
  constexpr int kPixels = DepthwiseJob::kPixels;
  constexpr int kReach = (kPixels - 1) * kStride + kWidth;
  const Window3& window = job.window;
  const int64_t pitch = job.packs_of_pixel;
  int64_t rest = global_index();
  if (rest >= job.threads) return;
  const int64_t pack = take_digit(rest, pitch);
  const int64_t column = take_digit(rest, (window.output[2] + kPixels - 1) / kPixels) * kPixels;
  const int64_t out_line = rest;
  const int64_t top = take_digit(rest, window.output[1]) * window.strides[1] - window.pads_begin[1];
  const int64_t left = column * kStride - window.pads_begin[2];
  const auto packs_of = [&](const Memory& memory) { return static_cast<Pack<T>*>(memory.data) + pack; };

  const Pack<float> bias = job.bias.data ? cast_pack<float>(Pack<T>(*packs_of(job.bias))) : Pack<float>{};
  Pack<float> sums[kPixels];
  SARDONYX_UNROLLED for (Pack<float>& sum : sums) sum = bias;
  const int64_t end = lesser_of(window.kernel[1], window.input[1] - top);
  SARDONYX_ROLLED for (int64_t row = greater_of<int64_t>(-top, 0); row < end; ++row) {
    const Pack<T>* line = packs_of(job.in) + (rest * window.input[1] + top + row) * window.input[2] * pitch;
    Pack<T> pixels[kReach]{};
    SARDONYX_UNROLLED for (int at = 0; at < kReach; ++at) {
      if (left + at >= 0 && left + at < window.input[2]) pixels[at] = line[(left + at) * pitch];
    }
    SARDONYX_UNROLLED for (int tap = 0; tap < kWidth; ++tap) {
      const Pack<T> weights = packs_of(job.weights)[(row * kWidth + tap) * pitch];
      SARDONYX_UNROLLED for (int pixel = 0; pixel < kPixels; ++pixel) {
        const Pack<T>& x = pixels[pixel * kStride + tap];
        SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
          sums[pixel].items[i] += cast_to<float>(x.items[i]) * cast_to<float>(weights.items[i]);
        }
      }
    }
  }
  const int64_t last = lesser_of(column + kPixels, window.output[2]);
  // Moving the sums up keeps them in registers, with only one copy of the activations' code.
  SARDONYX_ROLLED for (int64_t at = column; at < last; ++at) {
    activate(job.activation, sums[0]);
    packs_of(job.out)[(out_line * window.output[2] + at) * pitch] = cast_pack<T>(sums[0]);
    SARDONYX_UNROLLED for (int pixel = 1; pixel < kPixels; ++pixel) sums[pixel - 1] = sums[pixel];
  }
}

}  // namespace sardonyx::gpu
