#pragma once

#include <cstdint>
#include <span>

#include "sardonyx/export.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// Decodes an image file to uint8 [height, width, channels]: grey for one channel, RGB for three. A file that
/// it cannot decode gives [0, 0, channels]. Concurrent runs may call it at once.
using ImageDecoder = Tensor (*)(std::span<const uint8_t> file, int channels);

/// Gives the ImageDecoder operator its decoder, for the models loaded from now on. The library has none of
/// its own, so that it depends on no image library. The Python package supplies Pillow.
SARDONYX_API void set_image_decoder(ImageDecoder decoder);

}  // namespace sardonyx
