// A transposed convolution as one product, which gives each input pixel's share for every tap, and then a sum
// of the shares that fall on each output pixel.

#include <algorithm>

#include "cpu/epilogue.h"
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

/// For each output position along each axis: that axis's part of the offset of each share that falls on it.
class Shares {
 public:
  Shares(const Window& window, int64_t pixel_pitch, int64_t tap_pitch)
      : lengths_(window.output), by_axis_(window.rank()) {
    const Ints pixel_strides = strides_of(window.input);
    const Ints tap_strides = strides_of(window.kernel);
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      Axis& table = by_axis_[axis];
      for (int64_t position = 0; position < window.output[axis]; ++position) {
        for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
          const int64_t reach = position + window.pads_begin[axis] - tap * window.dilations[axis];
          if (reach < 0 || reach % window.strides[axis] != 0 ||
              reach / window.strides[axis] >= window.input[axis])
            continue;
          table.offsets.push_back(reach / window.strides[axis] * pixel_strides[axis] * pixel_pitch +
                                  tap * tap_strides[axis] * tap_pitch);
        }
        table.starts.push_back(table.offsets.size());
      }
    }
  }

  void collect(const float* shares, int64_t pixel, std::vector<const float*>& found) const {
    collect(shares, pixel, by_axis_.size(), found);
  }

 private:
  struct Axis {
    Ints offsets;
    std::vector<size_t> starts{0};
  };

  void collect(const float* shares, int64_t pixel, size_t axes, std::vector<const float*>& found) const {
    if (axes == 0) return found.push_back(shares);
    const Axis& table = by_axis_[axes - 1];
    const int64_t position = pixel % lengths_[axes - 1];
    for (size_t i = table.starts[position]; i < table.starts[position + 1]; ++i)
      collect(shares + table.offsets[i], pixel / lengths_[axes - 1], axes - 1, found);
  }

  Ints lengths_;
  std::vector<Axis> by_axis_;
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
        pitch_(weights.groups * weights.layout.columns()),
        grid_(weights.layout, std::max<int64_t>(input_pixels_, 1), shapes.threads, weights.groups),
        shares_(window, pitch_, weights.group_filters) {}

  int64_t scratch_floats() const { return input_pixels_ * pitch_; }

  void operator()(KernelContext& context) const {
    for (int64_t image = 0; image < batch_; ++image) {
      if (input_pixels_ > 0) multiply(context, image);
      context.pool().for_ranges(output_pixels_, 4 * epilogue_.columns(),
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
    constexpr int64_t kPixelsAtOnce = 64;
    const int64_t filters = weights_.group_filters;
    const Destination out = epilogue_.destination(context).at(image * output_pixels_, 0);
    std::vector<const float*> terms;
    for (int64_t first = pixels.begin; first < pixels.end; first += kPixelsAtOnce) {
      const int64_t last = std::min(first + kPixelsAtOnce, pixels.end);
      for (int64_t pixel = first; pixel < last; ++pixel) {
        for (int64_t group = 0; group < weights_.groups; ++group) {
          const Destination place = out.at(pixel, group * filters);
          terms.clear();
          shares_.collect(cpu::scratch_floats(context) + group * weights_.layout.columns(), pixel, terms);
          if (place.bias) terms.push_back(place.bias);
          if (place.addend) terms.push_back(place.addend);
          if (terms.empty()) {
            std::fill_n(place.data, filters, 0.0F);
          } else {
            kernels_.pool_run({terms.data(), std::ssize(terms), 1, 0, filters, place.data, 0, false, 1});
          }
        }
      }
      float* done = out.at(first, 0).data;
      if (out.clamps())
        kernels_.elementwise({Opcode::kClamp,
                              {done, out.pitch},
                              {},
                              done,
                              out.pitch,
                              last - first,
                              epilogue_.columns(),
                              out.lowest,
                              out.highest});
      epilogue_.finish(context, {image * output_pixels_ + first, image * output_pixels_ + last},
                       {0, epilogue_.columns()});
    }
  }

  const Kernels& kernels_;
  const TransposedWeights& weights_;
  Epilogue::Bound epilogue_;
  int64_t batch_;
  int64_t input_pixels_;
  int64_t output_pixels_;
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
  Epilogue::Core core;
  if (lowering.has_input(2)) core.bias_input = 2;
  const auto plan = [conv, &kernels = lowering.kernels, epilogue = Epilogue(lowering, core),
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
