#include "ops/image/grid_sample.h"

#include <algorithm>
#include <array>

#include "cpu/cpu_lowering.h"
#include "cpu/images/pixel_slabs.h"
#include "cpu/images/tap_table.h"
#include "ops/nn/window.h"

namespace sardonyx::cpu {
namespace {

SampledAxis axis_like(const GridSample& op) {
  SampledAxis axis{.taps = op.taps_of_axis(),
                   .aligns_corners = op.aligns_corners,
                   .margin = 2,
                   .cubic_coefficient = GridSample::kCubicCoefficient};
  if (op.padding == GridSample::Padding::kBorder) axis.outside = SampledAxis::Outside::kBorder;
  if (op.padding == GridSample::Padding::kReflection) axis.outside = SampledAxis::Outside::kReflection;
  return axis;
}

class GridSampleStep {
 public:
  GridSampleStep(const Kernels& kernels, const GridSample& op, const StepShapes& shapes)
      : kernels_(kernels),
        axis_(axis_like(op)),
        images_(shapes.input(0)),
        area_(element_count(spatial_axes(images_))),
        points_(element_count(shapes.output(), 2, images_.size())),
        blocks_(ceil_div(points_, kPoints)) {
    for (size_t axis = 2; axis < images_.size(); ++axis) taps_ *= axis_.taps;
    if (taps_ > 1 && PixelSlabs::repay(kernels, images_, static_cast<double>(points_ * (taps_ - 1))))
      slabs_.emplace(kernels, images_, false);
  }

  const char* description() const { return slabs_ ? "sample pixels" : "sample planes"; }
  size_t scratch_bytes() const { return slabs_ ? slabs_->scratch_bytes() : 0; }

  void operator()(KernelContext& context) const {
    if (!slabs_) return sample_planes(context);
    slabs_->for_each(context, [&](const PixelSlabs::Slab& slab) { sample_pixels(context, slab); });
  }

 private:
  static constexpr int64_t kPoints = 128;

  /// Calls body(image, first point, taps) for each block of points of these images.
  void for_blocks(const KernelContext& context, int64_t first_image, Range tasks,
                  FunctionRef<void(int64_t, int64_t, const PointTaps<float>&)> body) const {
    const int64_t rank = std::ssize(images_) - 2;
    TapTable<float> table;
    const PointTaps<float> room = table.reset(taps_, std::min(kPoints, points_), kernels_.lanes);
    std::array<float, kPoints> coordinates{};
    SampledAxis axis = axis_;
    axis.coordinates = coordinates.data();
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t image = first_image + task / blocks_;
      const int64_t first = task % blocks_ * kPoints;
      PointTaps<float> taps = room;
      taps.taps = 0;
      taps.points = std::min(kPoints, points_ - first);
      for (int64_t index = 0; index < rank; ++index) {
        kernels_.images->take_rows(
            {.in = floats(context, 1) + (image * points_ + first + 1) * rank - 1 - index,
             .stride = rank,
             .rows = 1,
             .columns = taps.points,
             .out = coordinates.data()});
        axis.length = images_[2 + index];
        kernels_.images->add_axis(axis, taps);
      }
      if (taps_ == 1) taps.weights = nullptr;
      body(image, first, taps);
    }
  }

  void sample_planes(const KernelContext& context) const {
    const int64_t channels = images_[1];
    const auto sample = [&](int64_t image, int64_t first, const PointTaps<float>& taps) {
      kernels_.images->floats.sample_planes(
          taps, {.planes = floats(context, 0) + image * channels * area_,
                 .area = area_,
                 .channels = channels,
                 .out = context.output().data<float>() + image * channels * points_ + first,
                 .out_pitch = points_});
    };
    context.pool().for_ranges(
        images_[0] * blocks_, points_ / blocks_ * taps_ * (channels + 1),
        [&](int64_t begin, int64_t end) { for_blocks(context, 0, {begin, end}, sample); });
  }

  void sample_pixels(const KernelContext& context, const PixelSlabs::Slab& slab) const {
    const int64_t channels = slab.channels.size();
    const int64_t cost = points_ / blocks_ * (taps_ / 4 + 1) * channels;
    context.pool().for_ranges(slab.images.size() * blocks_, cost, [&](int64_t begin, int64_t end) {
      std::vector<float> sums(std::min(kPoints, points_) * channels + kernels_.lanes);
      for_blocks(context, slab.images.begin, {begin, end},
                 [&](int64_t image, int64_t first, const PointTaps<float>& taps) {
                   kernels_.images->floats.sample_pixels(taps, {.image = slab.image(image),
                                                                .pixel_pitch = channels,
                                                                .channels = channels,
                                                                .out = sums.data(),
                                                                .out_pitch = channels});
                   const int64_t plane = image * images_[1] + slab.channels.begin;
                   kernels_.transpose(sums.data(), channels, taps.points, channels,
                                      context.output().data<float>() + plane * points_ + first, points_);
                 });
    });
  }

  const Kernels& kernels_;
  SampledAxis axis_;
  Shape images_;
  int64_t area_;
  int64_t points_;
  int64_t blocks_;
  int64_t taps_ = 1;
  std::optional<PixelSlabs> slabs_;
};

std::unique_ptr<Kernel> lower_grid_sample(const Lowering& lowering) {
  const auto* op = lowering.as<GridSample>();
  if (!op) return nullptr;
  return make_kernel([&kernels = lowering.kernels, op](const StepShapes& shapes) -> Step {
    const Shape images = shapes.input(0);
    if (!is_float32(shapes.inputs[1]->dtype) || !can_be_sampled(spatial_axes(images))) return {};
    const GridSampleStep step(kernels, *op, shapes);
    return {.description = step.description(), .run = step, .scratch_bytes = step.scratch_bytes()};
  });
}

const KernelRegistration kRegistration{lower_grid_sample};

}  // namespace
}  // namespace sardonyx::cpu
