// A transposed convolution as one product, which gives each input pixel's share for every tap, and then a sum
// of the shares that fall on each output pixel. A depthwise one has no product, and makes each share as it
// is needed.

#include <algorithm>

#include "cpu/conv/depthwise.h"
#include "cpu/row_math.h"
#include "ops/fused/channels_last.h"
#include "ops/nn/conv.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kOutputsAtOnce = 4096;

struct TransposedWeights {
  TransposedWeights(const Kernels& kernels, const Shape& shape, int64_t group_count)
      : layout(kernels, shape[0] / group_count, element_count(shape, 1, shape.size())),
        groups(group_count),
        group_filters(shape[1]) {}

  bool is_depthwise() const { return layout.depth() == 1 && group_filters == 1 && groups > 1; }

  /// Of one group: its channels by [tap, filter].
  PanelLayout layout;
  int64_t groups;
  int64_t group_filters;
};

PackedFloats pack(const ConvWeights& weights) {
  const TransposedWeights form(weights.kernels, weights.tensor.shape(), weights.groups);
  if (form.is_depthwise()) return pack_depthwise(weights);
  const int64_t channels = form.layout.depth();
  const int64_t filters = form.group_filters;
  const int64_t taps = weights.taps();
  std::vector<float> by_tap(channels * taps * filters);
  return pack_into(weights.memory, form.groups * form.layout.size(), [&](float* packed) {
    for (int64_t group = 0; group < form.groups; ++group) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float* source = weights.tensor.data<float>() + (group * channels + channel) * filters * taps;
        weights.kernels.transpose(source, taps, filters, taps, &by_tap[channel * taps * filters], filters);
      }
      form.layout.pack({by_tap.data(), taps * filters, 1}, packed + group * form.layout.size(), weights.pool);
    }
  });
}

/// Finds the shares that fall on a line of the output, along its last axis.
class Shares {
 public:
  /// The shares for `taps` adjacent taps of `count` adjacent input pixels, whose outputs are a stride apart.
  struct Segment {
    int64_t input_pixel;
    int64_t tap;
    int64_t output_pixel;
    int64_t count;
    int64_t taps = 1;
  };

  explicit Shares(Window window) : window_(std::move(window)) {}

  /// With `joins_taps`, a segment has as many taps as reach different, adjacent outputs.
  void for_segments(int64_t line, Range pixels, bool joins_taps,
                    FunctionRef<void(const Segment&)> body) const {
    const size_t last = window_.rank() - 1;
    const int64_t stride = window_.strides[last];
    const int64_t kernel = window_.kernel[last];
    const int64_t most_taps = joins_taps && window_.dilations[last] == 1 ? stride : 1;
    for_lines(line, last, [&](int64_t input_line, int64_t kernel_line) {
      for (int64_t tap = 0; tap < kernel; tap += most_taps) {
        const int64_t taps = std::min(most_taps, kernel - tap);
        const int64_t shift = tap * window_.dilations[last] - window_.pads_begin[last];
        const auto first_reaching = [&](int64_t output) {
          return std::min(ceil_div(std::max<int64_t>(output - shift, 0), stride), window_.input[last]);
        };
        // The taps of the first and of the last input may reach beyond `pixels`.
        const int64_t begin = first_reaching(pixels.begin + 1 - taps);
        const int64_t end = first_reaching(pixels.end);
        const int64_t whole_end = first_reaching(pixels.end + 1 - taps);
        for (int64_t input = begin, count = 0; input < end; input += count) {
          const int64_t output = input * stride + shift;
          const int64_t skipped = std::max<int64_t>(pixels.begin - output, 0);
          count = skipped == 0 ? std::max<int64_t>(whole_end - input, 1) : 1;
          body({.input_pixel = input_line * window_.input[last] + input,
                .tap = kernel_line * kernel + tap + skipped,
                .output_pixel = output + skipped,
                .count = count,
                .taps = std::min(taps, pixels.end - output) - skipped});
        }
      }
    });
  }

 private:
  /// Over the first `axes` axes: each input position and tap that reach an output position.
  void for_lines(int64_t position, size_t axes, FunctionRef<void(int64_t, int64_t)> body) const {
    if (axes == 0) return body(0, 0);
    const size_t axis = axes - 1;
    for_lines(position / window_.output[axis], axis, [&](int64_t input, int64_t kernel) {
      for (int64_t tap = 0; tap < window_.kernel[axis]; ++tap) {
        const int64_t reach =
            position % window_.output[axis] + window_.pads_begin[axis] - tap * window_.dilations[axis];
        const int64_t index = reach / window_.strides[axis];
        if (reach >= 0 && reach % window_.strides[axis] == 0 && index < window_.input[axis])
          body(input * window_.input[axis] + index, kernel * window_.kernel[axis] + tap);
      }
    });
  }

  Window window_;
};

class TransposedStep {
 public:
  TransposedStep(const Kernels& kernels, TransposedWeights weights, const Window& window,
                 const Epilogue::Bound& epilogue, const StepShapes& shapes)
      : kernels_(kernels),
        weights_(std::move(weights)),
        epilogue_(epilogue),
        batch_(shapes.input(0).front()),
        input_pixels_(element_count(window.input)),
        output_pixels_(element_count(window.output)),
        width_(window.output.back()),
        stride_(window.strides.back()),
        pitch_(weights_.groups * weights_.layout.columns()),
        grid_(weights_.layout, std::max<int64_t>(input_pixels_, 1), shapes.threads, weights_.groups),
        shares_(window) {}

  int64_t scratch_floats() const { return weights_.is_depthwise() ? 0 : input_pixels_ * pitch_; }

  void run(KernelContext& context, const float* packed) const {
    for (int64_t image = 0; image < batch_; ++image) {
      if (scratch_floats() > 0) multiply(context, packed, image);
      context.pool().for_ranges(output_pixels_, epilogue_.columns(), [&](int64_t begin, int64_t end) {
        gather(context, packed, image, {begin, end});
      });
    }
  }

 private:
  void multiply(const KernelContext& context, const float* packed, int64_t image) const {
    const PanelLayout& layout = weights_.layout;
    const int64_t channels = weights_.groups * layout.depth();
    const Destination shares{cpu::scratch_floats(context), pitch_};
    context.pool().for_each(grid_.size() * weights_.groups, [&](int64_t task, int /*thread*/) {
      const int64_t group = task % weights_.groups;
      const Range rows = grid_.rows(task / weights_.groups);
      layout.multiply(
          floats(context, 0) + (image * input_pixels_ + rows.begin) * channels + group * layout.depth(),
          channels, rows.size(), packed + group * layout.size(), grid_.columns(task / weights_.groups),
          shares.at(rows.begin, group * layout.columns()));
    });
  }

  void gather(const KernelContext& context, const float* packed, int64_t image, Range pixels) const {
    static constexpr float kZero = 0;
    const int64_t filters = epilogue_.columns();
    const int64_t most_pixels = ceil_div(kOutputsAtOnce, filters);
    std::vector<float> products(weights_.is_depthwise() ? most_pixels * filters : 0);
    for (int64_t first = pixels.begin, last = 0; first < pixels.end; first = last) {
      last = std::min({pixels.end, (first / width_ + 1) * width_, first + most_pixels});
      const Range rows{image * output_pixels_ + first, image * output_pixels_ + last};
      const Destination out = epilogue_.destination(context).at(rows.begin, 0);
      const auto update = [&](Opcode opcode, Operand a, Operand b) {
        kernels_.elementwise({.opcode = opcode,
                              .a = a,
                              .b = b,
                              .out = out.data,
                              .out_pitch = out.pitch,
                              .rows = rows.size(),
                              .columns = filters,
                              .alpha = out.lowest,
                              .beta = out.highest});
      };
      update(Opcode::kCopy, out.bias ? Operand{out.bias} : splat(&kZero), {});
      const int64_t column = first % width_;
      // Then adjacent taps are adjacent both among the shares and in the output.
      const bool joins_taps = weights_.groups == 1 && out.pitch == filters;
      shares_.for_segments(
          first / width_, {column, column + rows.size()}, joins_taps, [&](const Shares::Segment& segment) {
            const Destination sums = out.at(segment.output_pixel - column, 0);
            if (!weights_.is_depthwise()) return add_shares(cpu::scratch_floats(context), segment, sums);
            const float* in = floats(context, 0) + (image * input_pixels_ + segment.input_pixel) * filters;
            kernels_.elementwise({.opcode = Opcode::kMul,
                                  .a = {in, filters},
                                  .b = {packed + segment.tap * filters},
                                  .out = products.data(),
                                  .out_pitch = filters,
                                  .rows = segment.count,
                                  .columns = filters});
            add({products.data(), filters}, segment.count, filters, sums);
          });
      if (out.clamps()) update(Opcode::kClamp, {out.data, out.pitch}, {});
      epilogue_.finish(context, rows, {0, filters});
    }
  }

  void add_shares(const float* shares, const Shares::Segment& segment, const Destination& sums) const {
    const int64_t filters = weights_.group_filters;
    shares += segment.input_pixel * pitch_ + segment.tap * filters;
    for (int64_t group = 0; group < weights_.groups; ++group)
      add({shares + group * weights_.layout.columns(), pitch_}, segment.count, segment.taps * filters,
          sums.at(0, group * filters));
  }

  /// To pixels that are a stride apart.
  void add(Operand shares, int64_t pixels, int64_t filters, const Destination& sums) const {
    const int64_t pitch = stride_ * sums.pitch;
    kernels_.elementwise({.opcode = Opcode::kAdd,
                          .a = {sums.data, pitch},
                          .b = shares,
                          .out = sums.data,
                          .out_pitch = pitch,
                          .rows = pixels,
                          .columns = filters});
  }

  const Kernels& kernels_;
  TransposedWeights weights_;
  Epilogue::Bound epilogue_;
  int64_t batch_;
  int64_t input_pixels_;
  int64_t output_pixels_;
  int64_t width_;
  int64_t stride_;
  int64_t pitch_;
  Grid grid_;
  Shares shares_;
};

std::unique_ptr<Kernel> lower_conv_transpose(const Lowering& lowering) {
  const auto* conv = channels_last<ConvTranspose>(lowering.op());
  if (!conv) return nullptr;
  const Tensor* tensor = lowering.weights(1);
  if (tensor && tensor->dim(0) % conv->groups != 0) return nullptr;
  const auto pack_weights = [conv, &kernels = lowering.kernels](const Tensor& weights, ThreadPool& pool,
                                                                WeightMemory* memory) {
    return pack({.kernels = kernels,
                 .tensor = weights,
                 .window = conv->window,
                 .groups = conv->groups,
                 .pool = pool,
                 .memory = memory});
  };
  // Weights that are not constant are packed in each run.
  const PackedFloats packed = tensor ? pack_weights(*tensor, lowering.pool, &lowering.memory) : nullptr;

  // The sums start from the bias, so a residual must wait for them: the two may cancel.
  const auto plan = [conv, pack_weights, packed, &kernels = lowering.kernels,
                     epilogue =
                         Epilogue(lowering, convolution_main_op(lowering, false))](const StepShapes& shapes) {
    const Shape input = shapes.input(0);
    const Shape weights = shapes.input(1);
    if (element_count(weights) == 0) return Step{};
    const Window window = conv->resolve(std::span(input).subspan(1, input.size() - 2), spatial_axes(weights));
    const Epilogue::Bound bound = epilogue.bind(shapes);
    const TransposedStep step(kernels, {kernels, weights, conv->groups}, window, bound, shapes);
    const auto run = [step, pack_weights, packed](KernelContext& context) {
      step.run(context,
               packed ? packed.get() : pack_weights(context.input(1), context.pool(), nullptr).get());
    };
    return bound.step("gemm and gather", run, step.scratch_floats());
  };
  return make_kernel(plan, std::vector<size_t>(tensor ? 1 : 0, 1));
}

const KernelRegistration kRegistration{lower_conv_transpose};

}  // namespace
}  // namespace sardonyx::cpu
