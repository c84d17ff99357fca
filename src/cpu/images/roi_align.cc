// Each bin of a region is one point, whose taps are the products of its rows' and its columns'.

#include <algorithm>
#include <array>

#include "cpu/cpu_lowering.h"
#include "cpu/images/pixel_slabs.h"
#include "cpu/images/tap_table.h"
#include "ops/image/roi.h"

namespace sardonyx::cpu {
namespace {

/// One axis of a region. For a mean, the taps that fall on one pixel are added up.
struct AxisBins {
  AxisBins() = default;
  AxisBins(const RoiAlign::Bins& bins, bool takes_maximum) : samples(bins.samples) {
    // Samples are in order, so a pixel can only be among those of the last few.
    constexpr size_t kLookBack = 4;
    const size_t look_back = takes_maximum ? 0 : kLookBack;
    for (const std::vector<Tap>& bin : bins.taps) {
      const size_t first = taps.size();
      for (Tap tap : bin) {
        if (!takes_maximum) tap.weight /= std::max(bins.samples, 1.0);
        const std::span<Tap> recent = std::span(taps).last(std::min(taps.size() - first, look_back));
        // A weight of zero stays apart, since it turns an infinity into NaN.
        const auto same = std::ranges::find_if(recent, [&](const Tap& other) {
          return other.offset == tap.offset && (other.weight == 0) == (tap.weight == 0);
        });
        if (same == recent.end()) {
          taps.push_back(tap);
        } else {
          same->weight += tap.weight;
        }
      }
      bounds.push_back(taps.size());
      most_taps = std::max(most_taps, static_cast<int64_t>(taps.size() - first));
    }
  }

  std::span<const Tap> of_bin(int64_t bin) const {
    return std::span(taps).subspan(bounds[bin], bounds[bin + 1] - bounds[bin]);
  }

  /// For a maximum: whether a bin has samples, and all lie inside the image.
  bool is_inside(int64_t bin) const {
    return samples > 0 && static_cast<double>(of_bin(bin).size()) == 2 * samples;
  }

  double samples = 0;
  std::vector<Tap> taps;
  std::vector<size_t> bounds{0};
  int64_t most_taps = 0;
};

struct AlignedRegion {
  int64_t image;
  AxisBins vertical;
  AxisBins horizontal;

  int64_t taps() const { return vertical.most_taps * horizontal.most_taps; }
};

/// One run of a RoiAlign.
class RegionAligner {
 public:
  RegionAligner(const Kernels& kernels, const RoiAlign& op, const KernelContext& context)
      : kernels_(kernels),
        context_(context),
        takes_maximum_(op.takes_maximum),
        images_(context.input(0).shape()),
        bins_across_(context.output().dim(3)),
        bins_(context.output().dim(2) * bins_across_),
        regions_(context.output().dim(0)) {
    constexpr int64_t kCostOfBin = 256;
    const int64_t cost = kCostOfBin * (bins_across_ + context.output().dim(2));
    context.pool().for_ranges(std::ssize(regions_), cost, [&](int64_t begin, int64_t end) {
      WorkMeter meter;
      for (int64_t index = begin; index < end; ++index) {
        const RoiAlign::Region region = op.region(context, index, meter);
        regions_[index] = {.image = region.image,
                           .vertical = AxisBins(region.vertical, takes_maximum_),
                           .horizontal = AxisBins(region.horizontal, takes_maximum_)};
      }
    });
    for (const AlignedRegion& region : regions_) all_taps_ += static_cast<double>(region.taps() * bins_);
  }

  /// The two ways give a mean the same bits, so the choice may depend on the other regions.
  bool takes_slabs() const {
    return takes_maximum_ ||
           PixelSlabs::repay(kernels_, images_, all_taps_ / static_cast<double>(images_[0]));
  }

  void sample_planes() const {
    const int64_t channels = images_[1];
    const int64_t area = images_[2] * images_[3];
    context_.pool().for_ranges(
        std::ssize(regions_), cost_of_region(channels), [&](int64_t begin, int64_t end) {
          TapTable<float> table;
          for (int64_t index = begin; index < end; ++index) {
            for_blocks(regions_[index], kernels_.lanes, table,
                       [&](int64_t first, const PointTaps<float>& taps) {
                         kernels_.images->floats.sample_planes(
                             taps, {.planes = floats(context_, 0) + regions_[index].image * channels * area,
                                    .area = area,
                                    .channels = channels,
                                    .out = output(index, 0) + first,
                                    .out_pitch = bins_});
                       });
          }
        });
  }

  void sample_pixels(const PixelSlabs& slabs) const {
    std::vector<Ints> by_image(images_[0]);
    for (int64_t index = 0; index < std::ssize(regions_); ++index)
      by_image[regions_[index].image].push_back(index);
    slabs.for_each(context_, [&](const PixelSlabs::Slab& slab) {
      Ints indices;
      for (int64_t image = slab.images.begin; image < slab.images.end; ++image)
        indices.insert(indices.end(), by_image[image].begin(), by_image[image].end());
      context_.pool().for_ranges(std::ssize(indices), cost_of_region(slab.channels.size() / 4 + 1),
                                 [&](int64_t begin, int64_t end) {
                                   sample_slab(slab, std::span(indices).subspan(begin, end - begin));
                                 });
    });
  }

 private:
  static constexpr int64_t kMostBins = 64;

  int64_t cost_of_region(int64_t cost_of_tap) const {
    return (static_cast<int64_t>(all_taps_) / std::ssize(regions_) + bins_) * cost_of_tap;
  }

  float* output(int64_t region, int64_t channel) const {
    return context_.output().data<float>() + (region * images_[1] + channel) * bins_;
  }

  /// Calls body(first bin, taps) for each block of a region's bins, which a kernel takes `lanes` at a time.
  void for_blocks(const AlignedRegion& region, int64_t lanes, TapTable<float>& table,
                  FunctionRef<void(int64_t, const PointTaps<float>&)> body) const {
    constexpr int64_t kTapsOfBlock = 4096;
    const int64_t most_bins = std::clamp<int64_t>(kTapsOfBlock / (region.taps() + 1), lanes, kMostBins);
    for (int64_t first = 0; first < bins_; first += most_bins) {
      Interruption::check();
      const PointTaps<float> taps = table.reset(region.taps(), std::min(most_bins, bins_ - first), lanes);
      for (int64_t point = 0; point < taps.points; ++point) {
        const std::span<const Tap> columns = region.horizontal.of_bin((first + point) % bins_across_);
        int64_t at = point;
        for (const Tap& row : region.vertical.of_bin((first + point) / bins_across_)) {
          for (const Tap& column : columns) {
            taps.pixels[at] = static_cast<int32_t>(row.offset * images_[3] + column.offset);
            taps.weights[at] = static_cast<float>(row.weight * column.weight);
            at += taps.pitch;
          }
        }
      }
      body(first, taps);
    }
  }

  void take_maxima(const AlignedRegion& region, int64_t first, const PointTaps<float>& taps,
                   const PixelSampling<float>& job) const {
    // A sample outside the image counts as zero.
    std::array<float, kMostBins> floors{};
    for (int64_t bin = first; bin < first + taps.points; ++bin) {
      if (region.vertical.is_inside(bin / bins_across_) && region.horizontal.is_inside(bin % bins_across_))
        floors[bin - first] = -kInfinity;
    }
    kernels_.images->max_of_pixels(taps, job, floors.data());
  }

  void sample_slab(const PixelSlabs::Slab& slab, std::span<const int64_t> indices) const {
    const int64_t channels = slab.channels.size();
    TapTable<float> table;
    std::vector<float> sums(std::min(kMostBins, bins_) * channels + kernels_.lanes);
    for (const int64_t index : indices) {
      for_blocks(regions_[index], 1, table, [&](int64_t first, const PointTaps<float>& taps) {
        const PixelSampling<float> job{.image = slab.image(regions_[index].image),
                                       .pixel_pitch = channels,
                                       .channels = channels,
                                       .out = sums.data(),
                                       .out_pitch = channels};
        if (takes_maximum_) {
          take_maxima(regions_[index], first, taps, job);
        } else {
          kernels_.images->floats.sample_pixels(taps, job);
        }
        kernels_.transpose(sums.data(), channels, taps.points, channels,
                           output(index, slab.channels.begin) + first, bins_);
      });
    }
  }

  const Kernels& kernels_;
  const KernelContext& context_;
  bool takes_maximum_;
  const Shape& images_;
  int64_t bins_across_;
  int64_t bins_;
  std::vector<AlignedRegion> regions_;
  double all_taps_ = 0;
};

std::unique_ptr<Kernel> lower_roi_align(const Lowering& lowering) {
  const auto* op = lowering.as<RoiAlign>();
  // A maximum keeps a tap for each sample, so its tables would grow with the ratio and not with the image.
  constexpr int64_t kMostRatioOfMaximum = 16;
  if (!op || (op->takes_maximum && op->sampling_ratio > kMostRatioOfMaximum)) return nullptr;
  return make_kernel([&kernels = lowering.kernels, op](const StepShapes& shapes) -> Step {
    const Shape images = shapes.input(0);
    if (images[0] == 0 || !can_be_sampled(std::span(images).subspan(2))) return {};
    const PixelSlabs slabs(kernels, images, false);
    const auto run = [&kernels, op, slabs](KernelContext& context) {
      const RegionAligner aligner(kernels, *op, context);
      if (aligner.takes_slabs()) {
        aligner.sample_pixels(slabs);
      } else {
        aligner.sample_planes();
      }
    };
    return {.description = "sample bins", .run = run, .scratch_bytes = slabs.scratch_bytes()};
  });
}

const KernelRegistration kRegistration{lower_roi_align};

}  // namespace
}  // namespace sardonyx::cpu
