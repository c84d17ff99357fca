#pragma once

#include <functional>
#include <memory>

#include "cpu/product/gemm.h"
#include "ops/nn/window.h"

namespace sardonyx::cpu {

/// How a pixel of the input becomes words, each group's channels after those of the one before.
struct PixelFormat {
  static PixelFormat of_floats(int64_t channels) { return {channels * int64_t{sizeof(float)}, channels, {}}; }

  int64_t input_bytes;
  int64_t words;
  /// Writes adjacent pixels. Without it, the input is those words already, and is read in place if it can be.
  std::function<void(const std::byte* input, int64_t pixels, Word* out)> convert;
};

/// Lays out the windows of a channels-last image as words, so that every tap is a fixed distance from its
/// window's corner. What cannot be read in place, such as padding, is written to scratch memory.
class ImageWindows {
 public:
  static std::unique_ptr<const ImageWindows> make(const PixelFormat& format, int64_t batch,
                                                  const Window& window);
  virtual ~ImageWindows() = default;

  /// For the batch, each spatial axis, and the channels.
  virtual Ints strides() const = 0;
  virtual int64_t scratch_words() const = 0;
  /// Fills the scratch memory, before any corner is read.
  virtual void prepare(const void* input, Word padding, Word* scratch, ThreadPool& pool) const = 0;
  /// Gives the corner of each of these output pixels' windows.
  virtual void find_corners(const void* input, const Word* scratch, Range pixels, const Word** out) const = 0;
};

}  // namespace sardonyx::cpu
