// Pooling regions of interest to a fixed size.

#include "ops/image/roi.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/core/registry.h"
#include "ops/nn/window.h"

namespace sardonyx {
namespace {

int64_t checked_image(const Tensor& x, double index) {
  require(index >= 0 && index < static_cast<double>(x.dim(0)),
          "a region has the batch index {}, but there are {} images", index, x.dim(0));
  return static_cast<int64_t>(index);
}

/// The channels of one image of X, [batch, channels, height, width].
template <class T>
const T* image_at(const Tensor& x, int64_t index) {
  return x.data<T>() + index * element_count(x.shape(), 1, 4);
}

/// The standard takes the maximum over the terms of the interpolations, not over their sums.
template <class T>
double largest_term(std::span<const Tap> rows, std::span<const Tap> columns, double samples, const T* plane,
                    int64_t width) {
  const auto inside = static_cast<double>(rows.size() * columns.size()) / 4;
  double largest = inside > 0 && inside == samples ? -std::numeric_limits<double>::infinity() : 0;
  for (const Tap& row : rows) {
    for (const Tap& column : columns)
      largest = std::max(largest, row.weight * column.weight * plane[row.offset * width + column.offset]);
  }
  return largest;
}

/// Inputs: X, and regions [count, (batch index, x1, y1, x2, y2)] whose corners are both included.
class MaxRoiPool final : public FloatOp {
 public:
  explicit MaxRoiPool(AttributeReader& attributes)
      : pooled_(read_window_list(attributes, "pooled_shape", 1)),
        spatial_scale_(attributes.get<float>("spatial_scale", 1)) {
    require(pooled_.size() == 2, "the attribute 'pooled_shape' must give a height and a width");
  }

  void infer(ShapeContext& context) const override {
    const Dims x = context.shape_of_rank(0, 4);
    const Dims regions = context.shape_of_rank(1, 2);
    require(may_equal(regions[1], 5), "each region must have a batch index and 4 coordinates");
    context.set_shape(0, {regions[0], x[1], pooled_[0], pooled_[1]});
  }

  void compute(KernelContext& context) const override {
    const Tensor& y = context.output();
    dispatch_float(y.dtype(), [&]<class T>() {
      context.pool().for_ranges(y.dim(0), 16 * (y.size() / y.dim(0)), [&](int64_t begin, int64_t end) {
        WorkMeter meter;
        for (int64_t region = begin; region < end; ++region) pool<T>(context, region, meter);
      });
    });
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;
  };

  template <class T>
  std::vector<Range> divide(T low, T high, int64_t bin_count, int64_t length) const {
    const T start = std::round(low * spatial_scale_);
    const T size = std::round(high * spatial_scale_) - start + 1;
    require(std::isfinite(size), "a region has a coordinate that is not finite");
    const T bin_size = std::max<T>(size, 1) / static_cast<T>(bin_count);
    const auto clipped = [&](double offset) {
      return static_cast<int64_t>(std::clamp(start + offset, 0.0, static_cast<double>(length)));
    };
    std::vector<Range> bins;
    for (int64_t bin = 0; bin < bin_count; ++bin) {
      bins.push_back({clipped(std::floor(static_cast<T>(bin) * bin_size)),
                      clipped(std::ceil(static_cast<T>(bin + 1) * bin_size))});
    }
    return bins;
  }

  template <class T>
  void pool(KernelContext& context, int64_t region, WorkMeter& meter) const {
    const Tensor& x = context.input(0);
    const T* box = context.input(1).data<T>() + 5 * region;
    const T* plane = image_at<T>(x, checked_image(x, box[0]));
    const int64_t width = x.dim(3);
    const std::vector<Range> vertical = divide(box[2], box[4], pooled_[0], x.dim(2));
    const std::vector<Range> horizontal = divide(box[1], box[3], pooled_[1], width);
    T* out = context.output().data<T>() + region * x.dim(1) * pooled_[0] * pooled_[1];
    for (int64_t channel = 0; channel < x.dim(1); ++channel, plane += x.dim(2) * width) {
      meter.count(x.dim(2) * width);
      for (const Range& rows : vertical) {
        for (const Range& columns : horizontal) {
          const bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;
          T largest = is_empty ? 0 : -std::numeric_limits<T>::infinity();
          for (int64_t row = rows.begin; row < rows.end; ++row) {
            for (int64_t i = columns.begin; i < columns.end; ++i)
              largest = std::max(largest, plane[row * width + i]);
          }
          *out++ = largest;
        }
      }
    }
  }

  Ints pooled_;
  float spatial_scale_;
};

const OpRegistration kRegistration{
    {"RoiAlign", make_op<RoiAlign>, {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAllButFirst}},
    {"MaxRoiPool",
     make_op<MaxRoiPool>,
     {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAllButFirst}},
};

}  // namespace

RoiAlign::RoiAlign(AttributeReader& attributes)
    : takes_maximum(
          attributes.choice<bool>("mode", {{"avg", false}, {"max", true}, {"AVG", false}, {"MAX", true}})),
      sampling_ratio(attributes.get<int64_t>("sampling_ratio", 0)),
      half_pixel_(attributes.opset() >= 16 &&
                  attributes.choice<bool>("coordinate_transformation_mode",
                                          {{"half_pixel", true}, {"output_half_pixel", false}})),
      height_(attributes.get<int64_t>("output_height", 1)),
      width_(attributes.get<int64_t>("output_width", 1)),
      spatial_scale_(attributes.get<float>("spatial_scale", 1)) {}

void RoiAlign::infer(ShapeContext& context) const {
  const Dims x = context.shape_of_rank(0, 4);
  const Dims regions = context.shape_of_rank(1, 2);
  require(may_equal(regions[1], 4), "each region must have 4 coordinates");
  require(may_equal(context.shape_of_rank(2, 1)[0], regions[0]),
          "there must be a batch index for each of the {} regions", regions[0]);
  context.set_shape(0, {regions[0], x[1], height_, width_});
}

void RoiAlign::compute(KernelContext& context) const {
  const Tensor& y = context.output();
  dispatch_float(y.dtype(), [&]<class T>() {
    context.pool().for_ranges(y.dim(0), 32 * (y.size() / y.dim(0)), [&](int64_t begin, int64_t end) {
      WorkMeter meter;
      for (int64_t index = begin; index < end; ++index) align<T>(context, index, meter);
    });
  });
}

template <class T>
RoiAlign::Bins RoiAlign::divide(T low, T high, int64_t bin_count, int64_t length, WorkMeter& meter) const {
  const T start = low * spatial_scale_ - (half_pixel_ ? T{0.5} : 0);
  const T size = high * spatial_scale_ - (half_pixel_ ? T{0.5} : 0) - start;
  require(std::isfinite(size), "a region has a coordinate that is not finite");
  const T bin_size = (half_pixel_ ? size : std::max<T>(size, 1)) / static_cast<T>(bin_count);
  Bins bins{sampling_ratio > 0 ? static_cast<double>(sampling_ratio)
                               : std::max<double>(std::ceil(bin_size), 0)};
  bins.taps.resize(bin_count);
  const double step = bin_size / std::max(bins.samples, 1.0);
  const auto extent = static_cast<double>(length);
  for (int64_t bin = 0; bin < bin_count; ++bin) {
    std::vector<Tap>& taps = bins.taps[bin];
    const double origin = start + static_cast<double>(bin) * bin_size;
    // Only the samples near the image are visited, so a huge region costs no more than the image does.
    const bool skips = sampling_ratio <= 0 && step > 0;
    const double first = skips ? std::max(std::floor((-1 - origin) / step) - 1, 0.0) : 0;
    const double count = skips ? std::min(bins.samples - first, (extent + 1) / step + 4) : bins.samples;
    taps.reserve(2 * static_cast<size_t>(std::clamp(count, 0.0, extent)));
    for (int64_t i = 0; static_cast<double>(i) < count && length > 0; ++i) {
      meter.count(1);
      const double at = origin + (first + static_cast<double>(i) + 0.5) * step;
      if (at < -1 || at > extent) continue;
      const double inside = std::clamp(at, 0.0, extent - 1);
      const auto below = static_cast<int64_t>(inside);
      const double fraction = inside - static_cast<double>(below);
      taps.push_back({below, 1 - fraction});
      taps.push_back({std::min(below + 1, length - 1), fraction});
    }
  }
  return bins;
}

RoiAlign::Region RoiAlign::region(const KernelContext& context, int64_t index, WorkMeter& meter) const {
  const Tensor& x = context.input(0);
  Region found{.image = checked_image(x, static_cast<double>(context.input(2).data<int64_t>()[index]))};
  dispatch_float(x.dtype(), [&]<class T>() {
    const T* box = context.input(1).data<T>() + 4 * index;
    found.vertical = divide(box[1], box[3], height_, x.dim(2), meter);
    found.horizontal = divide(box[0], box[2], width_, x.dim(3), meter);
  });
  return found;
}

template <class T>
void RoiAlign::align(KernelContext& context, int64_t index, WorkMeter& meter) const {
  const Tensor& x = context.input(0);
  const auto [image, vertical, horizontal] = region(context, index, meter);
  const T* plane = image_at<T>(x, image);
  const int64_t width = x.dim(3);
  const double samples = std::max(vertical.samples * horizontal.samples, 1.0);
  T* out = context.output().data<T>() + index * x.dim(1) * height_ * width_;
  for (int64_t channel = 0; channel < x.dim(1); ++channel, plane += x.dim(2) * width) {
    for (const std::vector<Tap>& rows : vertical.taps) {
      for (const std::vector<Tap>& columns : horizontal.taps) {
        meter.count(1 + std::ssize(rows) * std::ssize(columns));
        if (takes_maximum) {
          *out++ = static_cast<T>(largest_term(rows, columns, samples, plane, width));
          continue;
        }
        double sum = 0;
        for (const Tap& row : rows) sum += row.weight * weighted_sum(columns, plane + row.offset * width);
        *out++ = static_cast<T>(sum / samples);
      }
    }
  }
}

}  // namespace sardonyx
