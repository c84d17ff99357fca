// Resize's attributes, its shape rule, and the tables that its kernels follow.

#include "ops/image/resize.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

constexpr size_t kRoiInput = 1;
constexpr size_t kSizesInput = 3;
/// Beyond any tensor, yet safe to turn into an integer.
constexpr double kMaxLength = 0x1p60;

/// Exporters write an empty tensor for an input that they mean to omit.
bool is_given(const ShapeContext& context, size_t input) {
  return context.has_input(input) && product(context.shape(input)).value() > 0;
}

int64_t to_length(double length) {
  require(length < kMaxLength, "the output would have an axis of length {}", length);
  return static_cast<int64_t>(length);
}

Dim scaled_length(const Dim& length, double scale) {
  if (scale == std::floor(scale)) return length * to_length(scale);
  if (!length.is_known()) return Dim::unknown();
  // In float32, 10 * 0.7 is the 7 that was meant; exact arithmetic on the rounded scale would give 6.
  return to_length(static_cast<float>(length.value()) * static_cast<float>(scale));
}

const OpRegistration kRegistration{
    {"Resize",
     make_op<Resize>,
     {.role = PrecisionRole::kPlain,
      .exact_inputs = InputSet::kAllButFirst,
      .lowers_only_first_input = true}},
    {"Upsample",
     make_op<Resize>,
     {.role = PrecisionRole::kPlain,
      .exact_inputs = InputSet::kAllButFirst,
      .lowers_only_first_input = true}},
};

}  // namespace

struct Resize::AxisMapping {
  int64_t input;
  int64_t output;
  /// The scale is numerator / denominator, so that a ratio of lengths stays exact.
  double numerator;
  double denominator;
  double crop_start = 0;
  double crop_end = 1;

  double scale() const { return numerator / denominator; }
};

Resize::Resize(AttributeReader& attributes)
    : mode(attributes.choice<Interpolation>("mode", {{"nearest", Interpolation::kNearest},
                                                     {"linear", Interpolation::kLinear},
                                                     {"bilinear", Interpolation::kLinear},
                                                     {"cubic", Interpolation::kCubic}})),
      extrapolation_value(attributes.get<float>("extrapolation_value", 0)) {
  const bool is_upsample = attributes.node().op_type == "Upsample";
  if (is_upsample && attributes.opset() < 7) {
    scales_attribute_ = {1, 1, attributes.get<float>("height_scale"), attributes.get<float>("width_scale")};
  } else if (is_upsample && attributes.opset() < 9) {
    scales_attribute_ = attributes.get<std::vector<float>>("scales");
  }
  if (is_upsample || attributes.opset() < 11) return;

  scales_input_ = 2;
  axes_ = attributes.get<Ints>("axes", {});
  coordinates_ = attributes.choice<Coordinates>("coordinate_transformation_mode",
                                                {{"half_pixel", Coordinates::kHalfPixel},
                                                 {"half_pixel_symmetric", Coordinates::kHalfPixelSymmetric},
                                                 {"pytorch_half_pixel", Coordinates::kPytorchHalfPixel},
                                                 {"align_corners", Coordinates::kAlignCorners},
                                                 {"asymmetric", Coordinates::kAsymmetric},
                                                 {"tf_half_pixel_for_nn", Coordinates::kTfHalfPixel},
                                                 {"tf_crop_and_resize", Coordinates::kCrop}});
  rounding_ = attributes.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::kHalfDown},
                                                           {"round_prefer_ceil", Rounding::kHalfUp},
                                                           {"floor", Rounding::kFloor},
                                                           {"ceil", Rounding::kCeil}});
  aspect_policy_ = attributes.choice<AspectPolicy>("keep_aspect_ratio_policy",
                                                   {{"stretch", AspectPolicy::kStretch},
                                                    {"not_larger", AspectPolicy::kNotLarger},
                                                    {"not_smaller", AspectPolicy::kNotSmaller}});
  cubic_coefficient_ = attributes.get<float>("cubic_coeff_a", cubic_coefficient_);
  excludes_outside_ = attributes.get<bool>("exclude_outside", false);
  antialiases_ = attributes.get<bool>("antialias", false);
}

Ints Resize::resized_axes(size_t rank) const {
  return axes_.empty() ? iota(rank) : normalize_axes(axes_, rank);
}

bool Resize::has_sizes(const ShapeContext& context) const {
  if (!context.has_input(kSizesInput)) return false;
  if (!is_given(context, scales_input_)) return true;
  require(!is_given(context, kSizesInput), "only one of scales and sizes may be given");
  return false;
}

std::vector<double> Resize::scales(const ShapeContext& context, size_t count) const {
  require(scales_attribute_ || context.has_input(scales_input_), "either scales or sizes must be given");
  std::vector<double> values = scales_attribute_
                                   ? std::vector<double>(scales_attribute_->begin(), scales_attribute_->end())
                                   : to_doubles(context.constant(scales_input_));
  require(values.size() == count, "there are {} scales for {} axes", values.size(), count);
  for (const double scale : values) require(scale > 0, "a scale is {}, but must be positive", scale);
  return values;
}

std::vector<Resize::AxisMapping> Resize::mappings(const ShapeContext& context, const Ints& axes) const {
  const Ints inputs = to_shape(permuted(context.shape(0), axes));
  std::vector<AxisMapping> result;
  if (!has_sizes(context)) {
    const std::vector<double> factors = scales(context, axes.size());
    for (size_t i = 0; i < axes.size(); ++i)
      result.push_back({inputs[i], scaled_length(inputs[i], factors[i]).value(), factors[i], 1});
    return result;
  }

  const Ints sizes = context.ints(kSizesInput);
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    require(sizes[i] >= 0, "the sizes {} include a negative one", sizes);
    require(inputs[i] > 0 || sizes[i] == 0, "axis {} is empty, so it cannot be resized to {}", axes[i],
            sizes[i]);
    result.push_back({inputs[i], sizes[i], static_cast<double>(sizes[i]),
                      static_cast<double>(std::max<int64_t>(inputs[i], 1))});
  }
  if (aspect_policy_ == AspectPolicy::kStretch || result.empty()) return result;
  const auto extremes = std::ranges::minmax(result, {}, &AxisMapping::scale);
  const AxisMapping& common = aspect_policy_ == AspectPolicy::kNotLarger ? extremes.min : extremes.max;
  for (AxisMapping& axis : result) {
    const double length = static_cast<double>(axis.input) * common.numerator / common.denominator;
    axis = {axis.input, to_length(length + 0.5), common.numerator, common.denominator};
  }
  return result;
}

void Resize::infer(ShapeContext& context) const {
  Dims y = context.shape(0);
  const Ints axes = resized_axes(y.size());
  for (const int64_t axis : axes) y[axis] = Dim::unknown();
  context.set_shape(0, y);

  const Dims inputs = permuted(context.shape(0), axes);
  Dims lengths;
  if (!has_sizes(context)) {
    for (const double scale : scales(context, axes.size()))
      lengths.push_back(scaled_length(inputs[lengths.size()], scale));
  } else if (aspect_policy_ != AspectPolicy::kStretch ||
             (context.input(kSizesInput).constant && all_known(inputs))) {
    for (const AxisMapping& axis : mappings(context, axes)) lengths.emplace_back(axis.output);
  } else {
    lengths = context.lengths(kSizesInput);
    require(lengths.size() == axes.size(), "there are {} sizes for {} axes", lengths.size(), axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) y[axes[i]] = lengths[i];
  context.set_shape(0, y);
}

double Resize::source_coordinate(const AxisMapping& axis, int64_t position) const {
  const auto unscaled = [&](double value) -> double {
    const double quotient = value * axis.denominator / axis.numerator;
    // A scale is only a float32, and its rounding error must not tip the choice of a neighbour.
    return mode == Interpolation::kNearest && axis.denominator == 1 && quotient < 0x1p22
               ? static_cast<float>(quotient)
               : quotient;
  };
  const auto x = static_cast<double>(position);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  switch (coordinates_) {
    case Coordinates::kHalfPixel: return unscaled(x + 0.5) - 0.5;
    case Coordinates::kHalfPixelSymmetric: return input / 2 + unscaled(x + 0.5 - output / 2) - 0.5;
    case Coordinates::kPytorchHalfPixel: return output > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case Coordinates::kAlignCorners: return output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Coordinates::kAsymmetric: return unscaled(x);
    case Coordinates::kTfHalfPixel: return unscaled(x + 0.5);
    case Coordinates::kCrop: break;
  }
  const double span = (axis.crop_end - axis.crop_start) * (input - 1);
  return axis.crop_start * (input - 1) + (output > 1 ? x * span / (output - 1) : span / 2);
}

int64_t Resize::nearest_index(const AxisMapping& axis, double coordinate) const {
  const bool rounds_up =
      rounding_ == Rounding::kCeil || (rounding_ == Rounding::kTowardsCenter && axis.scale() < 1);
  const double index = rounding_ == Rounding::kHalfDown ? std::ceil(coordinate - 0.5)
                       : rounding_ == Rounding::kHalfUp ? std::floor(coordinate + 0.5)
                       : rounds_up                      ? std::ceil(coordinate)
                                                        : std::floor(coordinate);
  return std::clamp<int64_t>(static_cast<int64_t>(index), 0, axis.input - 1);
}

void Resize::add_filter_taps(const AxisMapping& axis, double coordinate, double stretch,
                             AxisSampling& result) const {
  const int64_t first = static_cast<int64_t>(std::floor(coordinate)) + 1 - result.taps / 2;
  double total = 0;
  for (int64_t index = first; index < first + result.taps; ++index) {
    const int64_t inside = std::clamp<int64_t>(index, 0, axis.input - 1);
    const double distance = (static_cast<double>(index) - coordinate) / stretch;
    result.indices.push_back(inside);
    result.weights.push_back(
        excludes_outside_ && inside != index ? 0 : filter_weight(mode, distance, cubic_coefficient_));
    total += result.weights.back();
  }
  if (total == 0) return;
  for (double& weight : std::span(result.weights).last(result.taps)) weight /= total;
}

AxisSampling Resize::sample_axis(const AxisMapping& axis) const {
  AxisSampling result{axis.input, axis.output};
  result.is_unchanged =
      axis.input == axis.output && axis.scale() == 1 && axis.crop_start == 0 && axis.crop_end == 1;
  if (result.is_unchanged || axis.output == 0) return result;
  const double stretch = antialiases_ ? std::max(1 / axis.scale(), 1.0) : 1;
  if (mode != Interpolation::kNearest)
    result.taps = 2 * to_length(std::ceil(stretch * (mode == Interpolation::kCubic ? 2 : 1)));
  for (int64_t position = 0; position < axis.output; ++position) {
    double coordinate = source_coordinate(axis, position);
    const bool is_inside = coordinate >= 0 && coordinate <= static_cast<double>(axis.input - 1);
    if (coordinates_ == Coordinates::kCrop && !is_inside) {
      result.outside.push_back(position);
      coordinate = 0;
    }
    if (mode == Interpolation::kNearest) {
      result.indices.push_back(nearest_index(axis, coordinate));
      result.weights.push_back(1);
    } else {
      add_filter_taps(axis, coordinate, stretch, result);
    }
  }
  return result;
}

std::vector<AxisSampling> Resize::sampling(const ShapeContext& context) const {
  std::vector<AxisSampling> result;
  for (const int64_t length : to_shape(context.shape(0))) result.push_back({length, length});
  const Ints axes = resized_axes(result.size());
  std::vector<AxisMapping> resized = mappings(context, axes);
  // ONNX Runtime copies an image that keeps its size, even if the scales are not quite 1.
  const auto keeps_length = [](const AxisMapping& axis) { return axis.input == axis.output; };
  if (coordinates_ != Coordinates::kCrop && std::ranges::all_of(resized, keeps_length)) return result;
  if (coordinates_ == Coordinates::kCrop && is_given(context, kRoiInput)) {
    const std::vector<double> roi = to_doubles(context.constant(kRoiInput));
    require(roi.size() == 2 * axes.size(), "roi has {} values, but must have two for each of {} axes",
            roi.size(), axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      resized[i].crop_start = roi[i];
      resized[i].crop_end = roi[axes.size() + i];
    }
  }
  for (size_t i = 0; i < axes.size(); ++i) result[axes[i]] = sample_axis(resized[i]);
  return result;
}

}  // namespace sardonyx
