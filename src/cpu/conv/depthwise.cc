#include "cpu/conv/depthwise.h"

#include <algorithm>

namespace sardonyx::cpu {
namespace {

// A line is cut into parts of about this many outputs, so that a one-dimensional image has several too.
constexpr int64_t kOutputsOfPart = 16384;

Step plan(const DepthwiseLines& lines, const ConvShapes& shapes, const char* description) {
  const int64_t part_width = round_up(ceil_div(kOutputsOfPart, shapes.channels), kDepthwisePixels);
  const int64_t parts = ceil_div(lines.width(), part_width);
  const int64_t line_size = shapes.window.input.back() * shapes.channels;
  return shapes.epilogue.step(description, [=](KernelContext& context) {
    const auto input_line = [image = floats(context, 0), line_size](int64_t line) {
      return image + line * line_size;
    };
    context.pool().for_ranges(lines.count() * parts, lines.width() / parts * lines.cost_of_pixel(),
                              [&](int64_t begin, int64_t end) {
                                DepthwiseLines::Pointers pointers;
                                for (int64_t task = begin; task < end; ++task) {
                                  const int64_t first = task % parts * part_width;
                                  lines.compute(context, task / parts,
                                                {first, std::min(first + part_width, lines.width())},
                                                input_line, pointers);
                                }
                              });
  });
}

}  // namespace

PackedFloats pack_depthwise(const ConvWeights& weights) {
  return pack_into(weights.memory, weights.tensor.size() + weights.filters(), [&](float* packed) {
    std::fill_n(packed + weights.tensor.size(), weights.filters(), 0.0F);
    const int64_t members = weights.group_channels();
    for (int64_t member = 0; member < members; ++member) {
      weights.kernels.transpose(weights.tensor.data<float>() + member * weights.taps(),
                                members * weights.taps(), weights.filters(), weights.taps(),
                                packed + member * weights.filters(), members * weights.filters());
    }
  });
}

DepthwiseLines::DepthwiseLines(const Kernels& kernels, const float* weights, const ConvShapes& shapes,
                               int64_t group_size, bool is_far)
    : kernels_(&kernels),
      weights_(weights),
      batch_(shapes.batch),
      lines_(shapes.window),
      whole_{.channels = shapes.channels,
             .group_size = group_size,
             .input_width = shapes.window.input.back(),
             .output_width = shapes.window.output.back(),
             .kernel_width = shapes.window.kernel.back(),
             .stride = shapes.window.strides.back(),
             .dilation = shapes.window.dilations.back(),
             .pad_begin = shapes.window.pads_begin.back(),
             .zeros = weights + element_count(shapes.window.kernel) * group_size * shapes.channels,
             .is_far = is_far},
      epilogue_(shapes.epilogue) {}

DepthwiseRow DepthwiseLines::job(int64_t line, Range pixels, FunctionRef<const void*(int64_t)> input_line,
                                 Pointers& pointers) const {
  pointers.rows.resize(lines_.kernel_lines());
  pointers.weights.resize(lines_.kernel_lines());
  DepthwiseRow job = whole_;
  job.rows = pointers.rows.data();
  job.weights = pointers.weights.data();
  for (const WindowLines::Source& source : lines_.sources(line % lines_.output_lines())) {
    pointers.rows[job.row_count] =
        input_line(line / lines_.output_lines() * lines_.input_lines() + source.input_line);
    pointers.weights[job.row_count++] =
        weights_ + source.kernel_line * job.kernel_width * job.group_size * job.channels;
  }
  job.output_width = pixels.size();
  job.pad_begin -= pixels.begin * job.stride;
  return job;
}

void DepthwiseLines::compute(const KernelContext& context, int64_t line, Range pixels,
                             FunctionRef<const void*(int64_t)> input_line, Pointers& pointers) const {
  const int64_t first = line * width() + pixels.begin;
  DepthwiseRow row = job(line, pixels, input_line, pointers);
  row.out = epilogue_.destination(context).at(first, 0);
  kernels_->depthwise_row(row);
  epilogue_.finish(context, {first, first + pixels.size()}, {0, row.channels});
}

ConvPlanner depthwise_convolution(const ConvWeights& weights) {
  return [packed = pack_depthwise(weights), &kernels = weights.kernels,
          group_size = weights.group_channels()](const ConvShapes& shapes) {
    const int64_t image_bytes = element_count(shapes.window.input) * shapes.channels * int64_t{sizeof(float)};
    return plan({kernels, packed.get(), shapes, group_size, image_bytes > l2_cache_bytes()}, shapes,
                group_size == 1 ? "depthwise" : "narrow groups");
  };
}

}  // namespace sardonyx::cpu
