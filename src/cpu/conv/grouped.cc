// A convolution in small groups. In the image, a group has only a cache line or two of each pixel. So each
// task first copies a band of one group, in which the taps of a row of the kernel are then adjacent.

#include <algorithm>
#include <array>

#include "cpu/conv/convolution.h"
#include "cpu/kernels/float/depthwise_chunks.h"

namespace sardonyx::cpu {
namespace {

// About the first-level cache.
constexpr int64_t kFloatsOfGroupBand = 6144;

class GroupedStep {
 public:
  GroupedStep(const Kernels& kernels, const DirectWeights& weights, const ConvShapes& shapes)
      : copy_pixels_(kernels.chunks->copy_pixels),
        weights_(weights),
        window_(shapes.window),
        epilogue_(shapes.epilogue),
        batch_(shapes.batch),
        channels_(shapes.channels / weights.groups),
        line_size_((window_.pads_begin[1] + window_.input[1] + window_.pads_end[1]) * channels_) {
    const int64_t height = window_.output[0];
    const int64_t fitting = (kFloatsOfGroupBand / line_size_ - window_.kernel[0]) / window_.strides[0] + 1;
    // Each band copies the lines above it again, and a product needs enough rows.
    const int64_t least = std::max(window_.kernel[0], ceil_div(48, window_.output[1]));
    const int64_t for_threads = ceil_div(shapes.threads, batch_ * weights.groups);
    bands_ = std::min(std::max(ceil_div(height, std::max(fitting, least)), for_threads), height);
    slice_ = in_whole_lines(input_lines(ceil_div(height, bands_)) * line_size_);
    for (int64_t row = 0; row < window_.kernel[0]; ++row) offsets_.push_back(row * line_size_);
  }

  int64_t scratch_floats(int threads) const { return slice_ * threads; }

  void operator()(KernelContext& context) const {
    const int64_t groups = weights_.groups;
    context.pool().for_each(batch_ * bands_ * groups, [&](int64_t task, int thread) {
      const int64_t image = task / groups / bands_;
      const Range lines = share_of(window_.output[0], bands_, task / groups % bands_);
      float* band = cpu::scratch_floats(context) + thread * slice_;
      copy_band(floats(context, 0), image, task % groups, lines, band);
      multiply_band(context, image, task % groups, lines, band);
    });
  }

 private:
  int64_t input_lines(int64_t output_lines) const {
    return (output_lines - 1) * window_.strides[0] + window_.kernel[0];
  }

  void copy_band(const float* images, int64_t image, int64_t group, Range lines, float* out) const {
    const int64_t width = window_.input[1];
    const int64_t pitch = channels_ * weights_.groups;
    const int64_t top = lines.begin * window_.strides[0] - window_.pads_begin[0];
    // The padding at the end of a line, and that at the start of the next, are filled together.
    float* filled = out;
    for (int64_t y = top; y < top + input_lines(lines.size()); ++y, out += line_size_) {
      if (y < 0 || y >= window_.input[0] || width == 0) continue;
      float* pixels = out + window_.pads_begin[1] * channels_;
      std::fill(filled, pixels, 0.0F);
      copy_pixels_(images + (image * window_.input[0] + y) * width * pitch + group * channels_, pitch, width,
                   channels_, pixels, channels_);
      filled = pixels + width * channels_;
    }
    std::fill(filled, out, 0.0F);
  }

  void multiply_band(const KernelContext& context, int64_t image, int64_t group, Range lines,
                     const float* band) const {
    const int64_t width = window_.output[1];
    const int64_t filters = weights_.layout.columns();
    const int64_t first_row = (image * window_.output[0] + lines.begin) * width;
    const int64_t pixels = lines.size() * width;
    const int64_t parts = ceil_div(pixels, PanelLayout::kMostRows);
    const Destination out = epilogue_.destination(context).at(first_row, group * filters);
    std::array<const float*, PanelLayout::kMostRows> corners;
    for (int64_t index = 0, x = 0; index < parts; ++index) {
      const Range part = share_of(pixels, parts, index);
      for (int64_t i = 0; i < part.size(); ++i, ++x) {
        if (x == width) {
          x = 0;
          band += window_.strides[0] * line_size_;
        }
        corners[i] = band + x * window_.strides[1] * channels_;
      }
      weights_.layout.multiply({std::span(corners).first(part.size()), offsets_.data()},
                               weights_.group(group), {0, filters}, out.at(part.begin, 0));
    }
    epilogue_.finish(context, {first_row, first_row + pixels}, {group * filters, (group + 1) * filters});
  }

  decltype(ChunkKernels::copy_pixels) copy_pixels_;
  const DirectWeights& weights_;
  Window window_;
  Epilogue::Bound epilogue_;
  int64_t batch_;
  /// Of one group.
  int64_t channels_;
  int64_t line_size_;
  int64_t bands_;
  int64_t slice_;
  /// From the corner of a window to each of its rows.
  Ints offsets_;
};

DirectWeights pack_groups(const ConvWeights& weights) {
  const Shape& shape = weights.tensor.shape();
  const PanelLayout layout(weights.kernels, shape[3] * shape[1], shape[0] / weights.groups, shape[2]);
  const auto fill = [&](Word* packed) {
    const float* filters = weights.tensor.data<float>();
    for (int64_t group = 0; group < weights.groups; ++group) {
      layout.pack({filters + group * layout.columns() * layout.depth(), 1, layout.depth(), weights.taps()},
                  packed + group * layout.size());
    }
  };
  return {.layout = layout,
          .taps_per_segment = shape[3],
          .groups = weights.groups,
          .data = pack_into(weights.memory, layout.size() * weights.groups, fill)};
}

}  // namespace

ConvPlanner grouped_convolution(const ConvWeights& weights) {
  constexpr int64_t kMostChannels = 32;
  constexpr int64_t kLeastTaps = 9;
  const WindowAttributes& window = weights.window;
  const bool is_small = weights.groups > 1 && weights.group_channels() <= kMostChannels;
  if (!is_small || weights.tensor.rank() != 4 || weights.taps() < kLeastTaps || window.dilation(0) != 1 ||
      window.dilation(1) != 1 || window.stride(0) > 2 || window.stride(1) > 2 || weights.bfloat16() ||
      cost_as_dots(weights))
    return nullptr;
  return [packed = pack_groups(weights), &kernels = weights.kernels](const ConvShapes& shapes) {
    const GroupedStep step(kernels, packed, shapes);
    return shapes.epilogue.step("direct in small groups", step, step.scratch_floats(shapes.threads));
  };
}

}  // namespace sardonyx::cpu
