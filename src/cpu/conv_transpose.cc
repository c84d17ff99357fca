// A transposed convolution as one product, which gives each input pixel's share for every tap, and then a sum
// of the shares that fall on each output pixel.

#include <algorithm>

#include "cpu/convolution.h"
#include "ops/fused/channels_last.h"
#include "ops/nn/conv.h"

namespace sardonyx::cpu {
namespace {

struct TransposedWeights {
  /// Of one group: its channels by [tap, filter].
  PanelLayout layout;
  int64_t groups;
  int64_t group_filters;
  std::shared_ptr<float> data;
};

/// Finds the shares that fall on a line of the output, along its last axis.
class Shares {
 public:
  Shares(const Window& window, int64_t pixel_pitch, int64_t tap_pitch)
      : window_(window), pixel_pitch_(pixel_pitch), tap_pitch_(tap_pitch) {}

  /// Calls body(offset of the first share, first output pixel, count) for each run of shares of adjacent
  /// input pixels that falls within `pixels`, whose outputs are a stride apart.
  using Body = FunctionRef<void(int64_t, int64_t, int64_t)>;
  void for_runs(int64_t line, Range pixels, Body body) const {
    const size_t last = window_.rank() - 1;
    for_lines(line, last, [&](int64_t input_line, int64_t kernel_line) {
      const int64_t stride = window_.strides[last];
      for (int64_t tap = 0; tap < window_.kernel[last]; ++tap) {
        const int64_t shift = tap * window_.dilations[last] - window_.pads_begin[last];
        const int64_t begin = ceil_div(std::max<int64_t>(pixels.begin - shift, 0), stride);
        const int64_t end =
            std::min(ceil_div(std::max<int64_t>(pixels.end - shift, 0), stride), window_.input[last]);
        if (begin >= end) continue;
        body((input_line * window_.input[last] + begin) * pixel_pitch_ +
                 (kernel_line * window_.kernel[last] + tap) * tap_pitch_,
             begin * stride + shift, end - begin);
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
  int64_t pixel_pitch_;
  int64_t tap_pitch_;
};

class TransposedStep {
 public:
  TransposedStep(const Kernels& kernels, const TransposedWeights& weights, const Window& window,
                 const Epilogue::Bound& epilogue, const StepShapes& shapes)
      : kernels_(kernels),
        weights_(weights),
        epilogue_(epilogue),
        batch_(shapes.input(0).front()),
        input_pixels_(element_count(window.input)),
        output_pixels_(element_count(window.output)),
        width_(window.output.back()),
        stride_(window.strides.back()),
        pitch_(weights.groups * weights.layout.columns()),
        grid_(weights.layout, std::max<int64_t>(input_pixels_, 1), shapes.threads, weights.groups),
        shares_(window, pitch_, weights.group_filters) {}

  int64_t scratch_floats() const { return input_pixels_ * pitch_; }

  void operator()(KernelContext& context) const {
    for (int64_t image = 0; image < batch_; ++image) {
      if (input_pixels_ > 0) multiply(context, image);
      context.pool().for_ranges(output_pixels_, epilogue_.columns(),
                                [&](int64_t begin, int64_t end) { gather(context, image, {begin, end}); });
    }
  }

 private:
  void multiply(const KernelContext& context, int64_t image) const {
    const PanelLayout& layout = weights_.layout;
    const int64_t channels = weights_.groups * layout.depth();
    const Destination shares{cpu::scratch_floats(context), pitch_};
    context.pool().for_each(grid_.size() * weights_.groups, [&](int64_t task, int /*thread*/) {
      const int64_t group = task % weights_.groups;
      const Range rows = grid_.rows(task / weights_.groups);
      layout.multiply(
          floats(context, 0) + (image * input_pixels_ + rows.begin) * channels + group * layout.depth(),
          channels, rows.size(), weights_.data.get() + group * layout.size(),
          grid_.columns(task / weights_.groups), shares.at(rows.begin, group * layout.columns()));
    });
  }

  void gather(const KernelContext& context, int64_t image, Range pixels) const {
    constexpr int64_t kOutputsAtOnce = 4096;
    for (int64_t first = pixels.begin, last = 0; first < pixels.end; first = last) {
      last = std::min(
          {pixels.end, (first / width_ + 1) * width_, first + ceil_div(kOutputsAtOnce, epilogue_.columns())});
      const Range rows{image * output_pixels_ + first, image * output_pixels_ + last};
      gather_part(cpu::scratch_floats(context), first / width_,
                  {first % width_, first % width_ + rows.size()},
                  epilogue_.destination(context).at(rows.begin, 0));
      epilogue_.finish(context, rows, {0, epilogue_.columns()});
    }
  }

  void gather_part(const float* shares, int64_t line, Range pixels, const Destination& out) const {
    static constexpr float kZero = 0;
    const auto update = [&](Opcode opcode, Operand a, Operand b) {
      kernels_.elementwise(
          {opcode, a, b, out.data, out.pitch, pixels.size(), epilogue_.columns(), out.lowest, out.highest});
    };
    update(out.addend ? Opcode::kAdd : Opcode::kCopy, out.bias ? Operand{out.bias} : Operand{&kZero, 0, true},
           {out.addend, out.addend_pitch});
    shares_.for_runs(line, pixels, [&](int64_t offset, int64_t pixel, int64_t count) {
      for (int64_t group = 0; group < weights_.groups; ++group) {
        float* sums = out.at(pixel - pixels.begin, group * weights_.group_filters).data;
        kernels_.elementwise({Opcode::kAdd,
                              {sums, stride_ * out.pitch},
                              {shares + offset + group * weights_.layout.columns(), pitch_},
                              sums,
                              stride_ * out.pitch,
                              count,
                              weights_.group_filters});
      }
    });
    if (out.clamps()) update(Opcode::kClamp, {out.data, out.pitch}, {});
  }

  const Kernels& kernels_;
  const TransposedWeights& weights_;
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

TransposedWeights pack(const Lowering& lowering, const Tensor& tensor, int64_t groups) {
  const int64_t channels = tensor.dim(0) / groups;
  const int64_t filters = tensor.dim(1);
  const int64_t taps = element_count(spatial_axes(tensor.shape()));
  TransposedWeights weights{PanelLayout(lowering.kernels, channels, taps * filters), groups, filters};
  weights.data = allocate_floats(groups * weights.layout.size());
  std::vector<float> by_tap(channels * taps * filters);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* source = tensor.data<float>() + (group * channels + channel) * filters * taps;
      lowering.kernels.transpose(source, taps, filters, taps, &by_tap[channel * taps * filters], filters);
    }
    weights.layout.pack({by_tap.data(), taps * filters, 1},
                        weights.data.get() + group * weights.layout.size(), lowering.pool);
  }
  return weights;
}

std::unique_ptr<Kernel> lower_conv_transpose(const Lowering& lowering) {
  const auto* conv = channels_last<ConvTranspose>(lowering.op());
  const Tensor* tensor = conv ? lowering.weights(1) : nullptr;
  if (!tensor || tensor->dim(0) % conv->groups != 0) return nullptr;

  const auto plan = [conv, &kernels = lowering.kernels,
                     epilogue = Epilogue(lowering, convolution_core(lowering)),
                     weights = pack(lowering, *tensor, conv->groups)](const StepShapes& shapes) {
    const Shape input = shapes.input(0);
    const Window window =
        conv->resolve(std::span(input).subspan(1, input.size() - 2), spatial_axes(shapes.input(1)));
    const Epilogue::Bound bound = epilogue.bind(shapes);
    const TransposedStep step(kernels, weights, window, bound, shapes);
    return bound.step("gemm and gather", step, step.scratch_floats());
  };
  return make_kernel(plan, {1});
}

const KernelRegistration kRegistration{lower_conv_transpose};

}  // namespace
}  // namespace sardonyx::cpu
