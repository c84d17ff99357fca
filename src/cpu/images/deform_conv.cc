// For a block of outputs at a time, the windows are sampled into rows, which are multiplied by the weights.

#include <algorithm>
#include <array>

#include "cpu/cpu_lowering.h"
#include "cpu/images/pixel_slabs.h"
#include "cpu/images/tap_table.h"
#include "cpu/product/direct_product.h"
#include "ops/nn/conv.h"

namespace sardonyx::cpu {
namespace {

class DeformConvStep {
 public:
  DeformConvStep(const Kernels& kernels, const DeformConv& op, const Shape& images, const Shape& weights)
      : kernels_(kernels),
        window_(op.conv.window.resolve(spatial_axes(images), spatial_axes(weights))),
        offset_groups_(op.offset_groups),
        channels_(images[1]),
        filters_(weights[0]),
        taps_(element_count(window_.kernel)),
        positions_(element_count(window_.output)),
        // Sampling a narrow group writes a whole vector.
        row_pitch_(in_whole_lines(taps_ * channels_ + kernels.lanes)),
        slabs_(kernels, images, true) {}

  /// Whether floats hold the places of all taps exactly.
  bool has_small_places() const {
    for (size_t axis = 0; axis < window_.rank(); ++axis) {
      if (window_.pads_begin[axis] + window_.pads_end[axis] > SampledAxis::kMostLength) return false;
    }
    return true;
  }
  size_t scratch_bytes() const { return slabs_.scratch_bytes(); }

  void run(const KernelContext& context, const DirectWeights& weights) const {
    const int64_t blocks = ceil_div(positions_, kPoints);
    const int64_t cost = positions_ / blocks * taps_ * channels_ * (filters_ / weights.groups / 8 + 1);
    Ints segments;
    for (int64_t tap = 0; tap < taps_; tap += weights.taps_per_segment) segments.push_back(tap * channels_);
    slabs_.for_each(context, [&](const PixelSlabs::Slab& slab) {
      context.pool().for_ranges(slab.images.size() * blocks, cost, [&](int64_t begin, int64_t end) {
        std::vector<float> rows(kPoints * row_pitch_);
        std::vector<float> sums(kPoints * filters_);
        TapTable<float> table;
        const PointTaps<float> room = table.reset(int64_t{1} << window_.rank(), kPoints, kernels_.lanes);
        for (int64_t task = begin; task < end; ++task) {
          const int64_t image = slab.images.begin + task / blocks;
          const int64_t first = task % blocks * kPoints;
          const Range points{first, std::min(first + kPoints, positions_)};
          sample(context, slab, image, points, room, rows.data());
          multiply(context, weights, segments, rows.data(), points.size(), sums.data());
          kernels_.transpose(sums.data(), filters_, points.size(), filters_,
                             context.output().data<float>() + image * filters_ * positions_ + first,
                             positions_);
        }
      });
    });
  }

 private:
  /// Whole vectors, and whole register tiles.
  static constexpr int64_t kPoints = 48;
  using Coordinates = std::array<float, kPoints>;

  /// For each axis: where the windows of the points start.
  std::vector<Coordinates> find_corners(Range points) const {
    std::vector<Coordinates> corners(window_.rank());
    for (int64_t i = 0; i < points.size(); ++i) {
      int64_t rest = points.begin + i;
      for (size_t axis = window_.rank(); axis-- > 0; rest /= window_.output[axis]) {
        corners[axis][i] = static_cast<float>(rest % window_.output[axis] * window_.strides[axis] -
                                              window_.pads_begin[axis]);
      }
    }
    return corners;
  }

  /// Writes a row of [tap, channel] for each point.
  void sample(const KernelContext& context, const PixelSlabs::Slab& slab, int64_t image, Range points,
              PointTaps<float> taps, float* rows) const {
    const int64_t rank = std::ssize(window_.input);
    const int64_t group_channels = channels_ / offset_groups_;
    const std::vector<Coordinates> corners = find_corners(points);
    std::vector<Coordinates> origins(rank);
    Coordinates shifts{};
    Ints tap_index(rank);
    taps.points = points.size();
    for (int64_t tap = 0; tap < taps_; ++tap, next_index(tap_index, window_.kernel)) {
      for (int64_t axis = 0; axis < rank; ++axis) {
        const auto step = static_cast<float>(tap_index[axis] * window_.dilations[axis]);
        for (int64_t i = 0; i < kPoints; ++i) origins[axis][i] = corners[axis][i] + step;
      }
      for (int64_t group = 0; group < offset_groups_; ++group) {
        const int64_t plane = (image * offset_groups_ + group) * taps_ + tap;
        taps.taps = 0;
        for (int64_t axis = 0; axis < rank; ++axis) {
          std::copy_n(floats(context, 2) + (plane * rank + axis) * positions_ + points.begin, points.size(),
                      shifts.begin());
          kernels_.images->add_axis({.coordinates = shifts.data(),
                                     .origins = origins[axis].data(),
                                     .length = window_.input[axis],
                                     .taps = 2,
                                     .margin = 1},
                                    taps);
        }
        kernels_.images->floats.sample_pixels(
            taps, {.image = slab.image(image) + group * group_channels,
                   .pixel_pitch = channels_,
                   .channels = group_channels,
                   .out = rows + tap * channels_ + group * group_channels,
                   .out_pitch = row_pitch_,
                   .factors = context.has_input(4) ? floats(context, 4) + plane * positions_ + points.begin
                                                   : nullptr});
      }
    }
  }

  void multiply(const KernelContext& context, const DirectWeights& weights, const Ints& segments,
                const float* rows, int64_t count, float* sums) const {
    std::array<const float*, kPoints> pointers;
    for (int64_t i = 0; i < count; ++i) pointers[i] = rows + i * row_pitch_;
    const Destination out{
        .data = sums, .pitch = filters_, .bias = context.has_input(3) ? floats(context, 3) : nullptr};
    const int64_t columns = weights.layout.columns();
    for (int64_t group = 0; group < weights.groups; ++group) {
      weights.layout.multiply({.rows = std::span(pointers).first(count),
                               .segment_offsets = segments.data(),
                               .shift = group * channels_ / weights.groups},
                              weights.group(group), {0, columns}, out.at(0, group * columns));
    }
  }

  const Kernels& kernels_;
  Window window_;
  int64_t offset_groups_;
  int64_t channels_;
  int64_t filters_;
  int64_t taps_;
  int64_t positions_;
  int64_t row_pitch_;
  PixelSlabs slabs_;
};

std::unique_ptr<Kernel> lower_deform_conv(const Lowering& lowering) {
  const auto* op = lowering.as<DeformConv>();
  if (!op) return nullptr;
  return make_kernel([&kernels = lowering.kernels, op](const StepShapes& shapes) -> Step {
    const Shape images = shapes.input(0);
    if (images[1] == 0 || !can_be_sampled(spatial_axes(images))) return {};
    const DeformConvStep step(kernels, *op, images, shapes.input(1));
    if (!step.has_small_places()) return {};
    // Packing in each run costs little beside the sampling, and leaves the weights for the portable kernel.
    const auto run = [&kernels, op, step](KernelContext& context) {
      step.run(context, DirectWeights::of_convolution(kernels, kernels.float_tiles, floats(context, 1),
                                                      context.input(1).shape(), WindowAttributes(),
                                                      op->conv.groups, context.pool(), nullptr));
    };
    return {.description = "sample and gemm", .run = run, .scratch_bytes = step.scratch_bytes()};
  });
}

const KernelRegistration kRegistration{lower_deform_conv};

}  // namespace
}  // namespace sardonyx::cpu
