// An IntegerProduct that is depthwise, or has narrow groups.

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/convert.h"
#include "cpu/conv/depthwise.h"
#include "cpu/quantized/integer_layer.h"
#include "cpu/quantized/integer_operands.h"

namespace sardonyx::cpu {
namespace {

using enum IntegerProduct::Input;

// The sums of a piece of a line stay in the first-level cache.
constexpr int64_t kSumsOfPiece = 2048;
constexpr int64_t kLeastOutputsOfTask = 8192;

/// Less their zero points, and each in a word.
Tensor centred_weights(const Lowering& lowering) {
  const Tensor weights = converted(*lowering.weights(kWeights), DType::kInt32);
  const Ints zeros = weight_zeros_of(lowering, weights.dim(0));
  const int64_t filter_size = weights.size() / weights.dim(0);
  Tensor words(DType::kFloat32, weights.shape());
  for (int64_t i = 0; i < weights.size(); ++i) {
    const uint32_t bits = static_cast<uint16_t>(weights.data<int32_t>()[i] - zeros[i / filter_size]);
    words.data<Word>()[i] = std::bit_cast<Word>(bits);
  }
  return words;
}

class DepthwiseLayer {
 public:
  DepthwiseLayer(const Lowering& lowering, const IntegerProduct& product, const Tensor& weights)
      : kernels_(lowering.kernels),
        layer_(lowering, product),
        group_size_(weights.dim(1)),
        packed_(pack_depthwise({.kernels = kernels_,
                                .tensor = weights,
                                .window = product.conv()->window,
                                .groups = product.conv()->groups,
                                .pool = lowering.pool,
                                .memory = &lowering.memory})) {}

  Step plan(const StepShapes& shapes) const {
    const Shape input = shapes.input(kInput);
    const ConvShapes conv{.batch = input.front(),
                          .channels = input.back(),
                          .window = window_of(*layer_.product.conv(), shapes),
                          .threads = shapes.threads,
                          .epilogue = layer_.epilogue.bind(shapes)};
    const DepthwiseLines lines(kernels_, packed_.get(), conv, group_size_);
    const int64_t channels = conv.channels;
    const int64_t line_size = conv.window.input.back() * channels;
    const int64_t piece_width = round_up(ceil_div(kSumsOfPiece, channels), kDepthwisePixels);
    const int64_t pieces = ceil_div(lines.width(), piece_width);
    const int64_t sums_size = in_whole_lines(piece_width * channels + kernels_.lanes);
    const int64_t slice = sums_size + in_whole_lines(ceil_div(channels, sizeof(Word)));
    const int64_t outputs = lines.count() * lines.width() * channels;
    const int64_t tasks = std::min<int64_t>(shapes.threads, ceil_div(outputs, kLeastOutputsOfTask));

    const auto run = [=, this, epilogue = conv.epilogue](KernelContext& context) {
      const Requantization out = layer_.requantization(context, epilogue);
      const Coding coding{.zero = zero_point_of(context.optional_input(kInputZero)),
                          .is_signed = context.input(kInput).dtype() == DType::kInt8};
      const auto input_line = [image = context.input(kInput).bytes(), line_size](int64_t line) {
        return image + line * line_size;
      };
      context.pool().for_each(tasks, [&](int64_t task, int /*thread*/) {
        Word* sums = scratch_floats(context) + task * slice;
        std::memset(sums + sums_size, coding.zero, channels);
        DepthwiseLines::Pointers pointers;
        const Range share = share_of(lines.count() * pieces, tasks, task);
        for (int64_t index = share.begin; index < share.end; ++index) {
          const int64_t line = index / pieces;
          const int64_t first = index % pieces * piece_width;
          DepthwiseRow job =
              lines.job(line, {first, std::min(first + piece_width, lines.width())}, input_line, pointers);
          job.zeros = sums + sums_size;
          job.out = {sums, channels};
          kernels_.int8->depthwise_row(job, coding);
          const int64_t row = line * lines.width() + first;
          kernels_.int8->requantize(out, {.sums = reinterpret_cast<const int32_t*>(sums),
                                          .pitch = channels,
                                          .row = row,
                                          .column = 0,
                                          .rows = job.output_width,
                                          .columns = channels});
          epilogue.finish(context, {row, row + job.output_width}, {0, channels});
        }
      });
    };
    return conv.epilogue.step(group_size_ == 1 ? "int8 depthwise" : "int8 narrow groups", run, tasks * slice);
  }

 private:
  const Kernels& kernels_;
  IntegerLayer layer_;
  int64_t group_size_;
  PackedFloats packed_;
};

}  // namespace

IntegerPlanner integer_depthwise(const Lowering& lowering, const IntegerProduct& product) {
  if (!product.conv() ||
      !has_narrow_groups(*product.conv(), *lowering.node.input(kWeights), lowering.kernels.lanes))
    return {};
  return [layer = std::make_shared<const DepthwiseLayer>(lowering, product, centred_weights(lowering))](
             const StepShapes& shapes) { return layer->plan(shapes); };
}

}  // namespace sardonyx::cpu
