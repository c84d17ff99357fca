#include "cpu/images/pixel_slabs.h"

#include <algorithm>

#include "cpu/cpu_lowering.h"

namespace sardonyx::cpu {

PixelSlabs::PixelSlabs(const Kernels& kernels, const Shape& images, bool keeps_channels_together)
    : kernels_(kernels),
      batch_(images[0]),
      channels_(images[1]),
      area_(element_count(images, 2, images.size())) {
  constexpr int64_t kFloatsOfSlab = 1 << 18;
  // Each slab finds the taps again, which fewer channels would not repay.
  constexpr int64_t kLeastChannels = 32;
  const int64_t fitting = round_up(ceil_div(kFloatsOfSlab, area_), kLeastChannels);
  slab_channels_ = keeps_channels_together ? channels_ : std::min(fitting, channels_);
  slab_images_ = std::min(ceil_div(kFloatsOfSlab, area_ * channels_), batch_);
}

bool PixelSlabs::repay(const Kernels& kernels, const Shape& images, double taps) {
  return kernels.lanes > 1 && images[1] >= std::min(kernels.lanes, 8) &&
         taps >= static_cast<double>(element_count(images, 2, images.size()));
}

size_t PixelSlabs::scratch_bytes() const {
  return (slab_images_ * area_ * slab_channels_ + kernels_.lanes) * sizeof(float);
}

void PixelSlabs::for_each(const KernelContext& context, FunctionRef<void(const Slab&)> body) const {
  constexpr int64_t kPixelsOfPart = 256;
  const int64_t parts = ceil_div(area_, kPixelsOfPart);
  float* copy = scratch_floats(context);
  for (int64_t image = 0; image < batch_; image += slab_images_) {
    for (int64_t channel = 0; channel < channels_; channel += slab_channels_) {
      const int64_t images = std::min(slab_images_, batch_ - image);
      const int64_t channels = std::min(slab_channels_, channels_ - channel);
      context.pool().for_ranges(images * parts, area_ / parts * channels, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first = task % parts * kPixelsOfPart;
          kernels_.transpose(
              floats(context, 0) + ((image + task / parts) * channels_ + channel) * area_ + first, area_,
              channels, std::min(kPixelsOfPart, area_ - first),
              copy + (task / parts * area_ + first) * channels, channels);
        }
      });
      body({.images = {image, image + images},
            .channels = {channel, channel + channels},
            .data = copy,
            .image_size = area_ * channels});
    }
  }
}

}  // namespace sardonyx::cpu
