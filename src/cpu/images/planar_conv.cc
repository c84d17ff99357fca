// A convolution of planar images. It reads the weights as the file has them, so they need not be constant.

#include "cpu/cpu_lowering.h"
#include "cpu/images/window_blocks.h"
#include "cpu/images/window_rows.h"
#include "ops/nn/conv.h"

namespace sardonyx::cpu {
namespace {

class PlanarConvStep {
 public:
  PlanarConvStep(const Kernels& kernels, const Conv& conv, const Window& window, const StepShapes& shapes)
      : kernels_(kernels),
        groups_(conv.groups),
        channels_(shapes.input(1)[1]),
        filters_(shapes.input(1)[0] / groups_),
        input_area_(element_count(window.input)),
        output_area_(element_count(window.output)),
        blocks_(window, channels_) {
    const Ints lines = blocks_.line_offsets();
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (const int64_t line : lines) {
        for (const int64_t column : blocks_.column_offsets())
          offsets_.push_back(channel * blocks_.patch_size() + line + column);
      }
    }
  }

  bool is_compact() const { return blocks_.is_compact(); }

  void operator()(KernelContext& context) const {
    const int64_t cost = blocks_.rows() * blocks_.columns() * filters_ * (std::ssize(offsets_) / 4 + 1);
    context.pool().for_ranges(
        context.output().dim(0) * groups_ * blocks_.count(), cost, [&](int64_t begin, int64_t end) {
          WindowBlocks::Patches patches(kernels_, blocks_, channels_, 0);
          WindowRows rows(kernels_.lanes, offsets_, blocks_.patch_pitch(), blocks_.output_width());
          for (int64_t task = begin; task < end; ++task) {
            patches.move_to(task % blocks_.count());
            convolve(context, task / blocks_.count(), patches, rows);
          }
        });
  }

 private:
  /// Groups are numbered through the whole batch.
  void convolve(const KernelContext& context, int64_t group, WindowBlocks::Patches& patches,
                WindowRows& rows) const {
    for (int64_t channel = 0; channel < channels_; ++channel)
      patches.load(channel, floats(context, 0) + (group * channels_ + channel) * input_area_);
    const int64_t first_filter = group % groups_ * filters_;
    float* out = context.output().data<float>() + group * filters_ * output_area_ + patches.first_output();
    kernels_.images->filter_windows(
        rows.windows(patches.data(), patches.rows(), patches.columns(), out),
        {.weights = floats(context, 1) + first_filter * std::ssize(offsets_),
         .bias = context.has_input(2) ? floats(context, 2) + first_filter : nullptr,
         .count = filters_,
         .out_step = output_area_});
  }

  const Kernels& kernels_;
  int64_t groups_;
  /// These two count one group.
  int64_t channels_;
  int64_t filters_;
  int64_t input_area_;
  int64_t output_area_;
  WindowBlocks blocks_;
  Ints offsets_;
};

std::unique_ptr<Kernel> lower_planar_conv(const Lowering& lowering) {
  const auto* conv = lowering.as<Conv>();
  if (!conv) return nullptr;
  return make_kernel([&kernels = lowering.kernels, conv](const StepShapes& shapes) -> Step {
    const Shape input = shapes.input(0);
    const Shape weights = shapes.input(1);
    if (element_count(weights) == 0) return {};
    PlanarConvStep step(kernels, *conv, conv->window.resolve(spatial_axes(input), spatial_axes(weights)),
                        shapes);
    if (!step.is_compact()) return {};
    return {.description = "planar", .run = std::move(step)};
  });
}

const KernelRegistration kRegistration{lower_planar_conv};

}  // namespace
}  // namespace sardonyx::cpu
