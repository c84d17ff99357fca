// A depthwise IntegerProduct has too few taps to fill dot products. It is computed on the float kernel, a few
// lines at a time, which is exact since its sums are whole numbers below 2^24.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "cpu/conv_depthwise.h"
#include "cpu/integer_layer.h"

namespace sardonyx::cpu {
namespace {

using enum IntegerProduct::Input;

// The sums of a piece of a line stay in the first-level cache.
constexpr int64_t kSumsOfPiece = 2048;

/// The lines of the input that a thread has decoded last.
class LineCache {
 public:
  LineCache(float* memory, int64_t slots, int64_t line_size)
      : memory_(memory), size_(line_size), lines_(slots, -1) {}

  /// `needed` are the lines of the output line in hand, counted from `first_line`. There is a slot for each.
  template <class Decode>
  const float* find(int64_t line, std::span<const WindowLines::Source> needed, int64_t first_line,
                    const Decode& decode) {
    auto slot = std::ranges::find(lines_, line);
    if (slot != lines_.end()) return memory_ + (slot - lines_.begin()) * size_;
    slot = std::ranges::find_if(lines_, [&](int64_t held) {
      return std::ranges::count(needed, held - first_line, &WindowLines::Source::input_line) == 0;
    });
    *slot = line;
    float* memory = memory_ + (slot - lines_.begin()) * size_;
    decode(memory);
    return memory;
  }

 private:
  float* memory_;
  int64_t size_;
  Ints lines_;
};

class DepthwiseLayer {
 public:
  /// `weights` are floats, less their zero points.
  DepthwiseLayer(const Lowering& lowering, const IntegerProduct& product, const Tensor& weights)
      : kernels_(lowering.kernels),
        layer_(lowering, product),
        group_size_(weights.dim(1)),
        packed_(pack_depthwise({kernels_, weights, product.conv()->window, product.conv()->groups,
                                lowering.pool, &lowering.memory})) {}

  Step plan(const StepShapes& shapes) const {
    const Shape input = shapes.input(kInput);
    const ConvShapes conv{input.front(), input.back(), window_of(*layer_.product.conv(), shapes),
                          shapes.threads, layer_.epilogue.bind(shapes)};
    const DepthwiseLines lines(kernels_, packed_.get(), conv, group_size_);
    const int64_t channels = conv.channels;
    const int64_t line_size = conv.window.input.back() * channels;
    const int64_t slots = lines.lines().kernel_lines();
    const int64_t piece_width = round_up(ceil_div(kSumsOfPiece, channels), kDepthwisePixels);
    const int64_t pieces = ceil_div(lines.width(), piece_width);
    const int64_t sums_size = in_whole_lines(piece_width * channels + kernels_.lanes);
    const int64_t slice = sums_size + slots * in_whole_lines(line_size);
    const int64_t tasks =
        std::min<int64_t>(shapes.threads, ceil_div(lines.count() * lines.width() * channels, 8192));

    const auto run = [=, this, epilogue = conv.epilogue](KernelContext& context) {
      const Requantization job = layer_.requantization(context, epilogue, 0);
      const Coding coding{.zero = IntegerLayer::input_zero(context), .is_signed = layer_.is_input_signed};
      const std::byte* image = context.input(kInput).bytes();
      context.pool().for_each(tasks, [&](int64_t task, int /*thread*/) {
        float* sums = scratch_floats(context) + task * slice;
        LineCache cache(sums + sums_size, slots, in_whole_lines(line_size));
        DepthwiseLines::Pointers pointers;
        const Range share = share_of(lines.count() * pieces, tasks, task);
        for (int64_t index = share.begin; index < share.end; ++index) {
          const int64_t line = index / pieces;
          const int64_t first = index % pieces * piece_width;
          const Range pixels{first, std::min(first + piece_width, lines.width())};
          const auto needed = lines.lines().sources(line % lines.lines().output_lines());
          const int64_t first_line = line / lines.lines().output_lines() * lines.lines().input_lines();
          const auto input_line = [&](int64_t wanted) {
            return cache.find(wanted, needed, first_line, [&](float* out) {
              kernels_.bytes->decode({image + wanted * line_size, 0, out, 0, 1, line_size, coding});
            });
          };
          lines.convolve(line, pixels, input_line, pointers, {sums, channels});
          const int64_t row = line * lines.width() + first;
          kernels_.bytes->requantize_floats(job, {sums, channels, row, 0, pixels.size(), channels});
          epilogue.finish(context, {row, row + pixels.size()}, {0, channels});
        }
      });
    };
    return conv.epilogue.step(group_size_ == 1 ? "int8 depthwise" : "int8 narrow groups", run, tasks * slice);
  }

 private:
  const Kernels& kernels_;
  IntegerLayer layer_;
  int64_t group_size_;
  std::shared_ptr<float> packed_;
};

}  // namespace

IntegerPlanner integer_depthwise(const Lowering& lowering, const IntegerProduct& product) {
  if (!product.conv() ||
      !has_narrow_groups(*product.conv(), *lowering.node.input(kWeights), lowering.kernels.lanes))
    return {};
  Tensor weights = converted(*lowering.weights(kWeights), DType::kFloat32);
  const int64_t size = weights.size() / weights.dim(0);
  float* filter = weights.data<float>();
  for (const int64_t zero : weight_zeros_of(lowering, weights.dim(0))) {
    double reach = 0;
    for (float* end = filter + size; filter != end; ++filter)
      reach += 255 * std::abs(*filter -= static_cast<float>(zero));
    if (reach >= 0x1p24) return {};
  }
  return [layer = std::make_shared<const DepthwiseLayer>(lowering, product, weights)](
             const StepShapes& shapes) { return layer->plan(shapes); };
}

}  // namespace sardonyx::cpu
