#include <algorithm>

#include "cpu/convolution.h"
#include "cpu/window_lines.h"

namespace sardonyx::cpu {
namespace {

// A line is cut into parts of about this many outputs, so that a one-dimensional image has several too. The
// cut is a multiple of the pixels that the kernel takes at a time.
constexpr int64_t kOutputsOfPart = 16384;
constexpr int64_t kPixelsOfBlock = 7;

Step plan(const Kernels& kernels, const float* weights, const ConvShapes& shapes) {
  const Window& window = shapes.window;
  const WindowLines lines(window);
  const DepthwiseRow whole{.channels = shapes.channels,
                           .input_width = window.input.back(),
                           .output_width = window.output.back(),
                           .kernel_width = window.kernel.back(),
                           .stride = window.strides.back(),
                           .dilation = window.dilations.back(),
                           .pad_begin = window.pads_begin.back()};
  const int64_t part_width = round_up(ceil_div(kOutputsOfPart, shapes.channels), kPixelsOfBlock);
  const int64_t parts = ceil_div(whole.output_width, part_width);
  const auto run = [&kernels, weights, lines, whole, part_width, parts, batch = shapes.batch,
                    epilogue = shapes.epilogue](KernelContext& context) {
    const float* image = floats(context, 0);
    const Destination out = epilogue.destination(context);
    const int64_t cost =
        whole.output_width / parts * whole.channels * whole.kernel_width * lines.kernel_lines() / 4;
    context.pool().for_ranges(batch * lines.output_lines() * parts, cost, [&](int64_t begin, int64_t end) {
      std::vector<const float*> pointers(2 * lines.kernel_lines());
      const float** rows = pointers.data();
      const float** row_weights = rows + lines.kernel_lines();
      for (int64_t task = begin; task < end; ++task) {
        const int64_t line = task / parts;
        const int64_t first = task % parts * part_width;
        DepthwiseRow job = whole;
        job.rows = rows;
        job.weights = row_weights;
        for (const WindowLines::Source& source : lines.sources(line % lines.output_lines())) {
          const int64_t input_line = line / lines.output_lines() * lines.input_lines() + source.input_line;
          rows[job.row_count] = image + input_line * job.input_width * job.channels;
          row_weights[job.row_count++] = weights + source.kernel_line * job.kernel_width * job.channels;
        }
        const int64_t pixel = line * whole.output_width + first;
        job.output_width = std::min(part_width, whole.output_width - first);
        job.pad_begin -= first * job.stride;
        job.out = out.at(pixel, 0);
        kernels.depthwise_row(job);
        epilogue.finish(context, {pixel, pixel + job.output_width}, {0, job.channels});
      }
    });
  };
  return shapes.epilogue.step("depthwise", run);
}

}  // namespace

ConvPlanner depthwise_convolution(const ConvWeights& weights) {
  const std::shared_ptr<float> packed = allocate_floats(weights.tensor.size());
  weights.kernels.transpose(weights.tensor.data<float>(), weights.taps(), weights.filters(), weights.taps(),
                            packed.get(), weights.filters());
  return [packed, &kernels = weights.kernels](const ConvShapes& shapes) {
    return plan(kernels, packed.get(), shapes);
  };
}

}  // namespace sardonyx::cpu
