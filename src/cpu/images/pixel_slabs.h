#pragma once

#include "cpu/product/gemm.h"
#include "ops/core/kernel_context.h"

namespace sardonyx::cpu {

/// Turns the planar images of input 0 channels-last, a slab of images and channels at a time, so that the
/// copy stays small.
class PixelSlabs {
 public:
  struct Slab {
    Range images;
    Range channels;
    /// [images, pixels, channels]. A vector may be read past its end.
    const float* data;
    int64_t image_size;

    const float* image(int64_t index) const { return data + (index - images.begin) * image_size; }
  };

  PixelSlabs(const Kernels& kernels, const Shape& images, bool keeps_channels_together);

  /// Whether sampling with this many taps in each image gains more from whole pixels than the copy costs.
  static bool repay(const Kernels& kernels, const Shape& images, double taps);

  int64_t most_channels() const { return slab_channels_; }
  size_t scratch_bytes() const;
  /// Calls `body` on the calling thread. The slab is in the context's scratch memory.
  void for_each(const KernelContext& context, FunctionRef<void(const Slab&)> body) const;

 private:
  const Kernels& kernels_;
  int64_t batch_;
  int64_t channels_;
  int64_t area_;
  int64_t slab_channels_;
  int64_t slab_images_;
};

}  // namespace sardonyx::cpu
