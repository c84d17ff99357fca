#pragma once

#include <optional>
#include <vector>

#include "ops/core/op.h"
#include "ops/nn/interpolation.h"

namespace sardonyx {

/// How one axis is resampled: output position o is the sum over t < taps of
/// weights[o * taps + t] * input[indices[o * taps + t]].
struct AxisSampling {
  int64_t input_length = 0;
  int64_t output_length = 0;
  /// Whether each position is a copy of the same position of the input. The tables are then empty.
  bool is_unchanged = true;
  /// One, with a weight of 1, in the mode kNearest.
  int64_t taps = 1;
  /// Always inside the input.
  Ints indices;
  std::vector<double> weights;
  /// The output positions that take the extrapolation value instead.
  Ints outside;
};

/// Resize and Upsample. Input 0 is the data; the others say how to resize it.
class Resize : public Op {
 public:
  explicit Resize(AttributeReader& attributes);

  /// One for each axis. Throws NotKnownYet unless the shape of input 0, and the values of the rest, are
  /// known.
  std::vector<AxisSampling> sampling(const ShapeContext& context) const;
  /// Overwrites the outputs that lie outside the input.
  void extrapolate(const std::vector<AxisSampling>& sampling, Tensor& y) const;
  /// ONNX Runtime truncates integers in plain linear interpolation, and only there.
  bool rounds_integers() const { return mode != Interpolation::kLinear || antialiases_; }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Interpolation mode;
  const float extrapolation_value;

 private:
  enum class Coordinates {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixel,
    kCrop,
  };
  /// kTowardsCenter is the rule before opset 11: down when enlarging, up when shrinking.
  enum class Rounding { kHalfDown, kHalfUp, kFloor, kCeil, kTowardsCenter };
  enum class AspectPolicy { kStretch, kNotLarger, kNotSmaller };
  struct AxisMapping;

  Ints resized_axes(size_t rank) const;
  /// Whether the node gives sizes, and not scales.
  bool has_sizes(const ShapeContext& context) const;
  std::vector<double> scales(const ShapeContext& context, size_t count) const;
  /// How each of `axes` maps to the output, leaving the crop aside.
  std::vector<AxisMapping> mappings(const ShapeContext& context, const Ints& axes) const;
  double source_coordinate(const AxisMapping& axis, int64_t position) const;
  int64_t nearest_index(const AxisMapping& axis, double coordinate) const;
  void add_filter_taps(const AxisMapping& axis, double coordinate, double stretch,
                       AxisSampling& result) const;
  AxisSampling sample_axis(const AxisMapping& axis) const;

  size_t scales_input_ = 1;
  std::optional<std::vector<float>> scales_attribute_;
  Ints axes_;
  Coordinates coordinates_ = Coordinates::kAsymmetric;
  Rounding rounding_ = Rounding::kTowardsCenter;
  AspectPolicy aspect_policy_ = AspectPolicy::kStretch;
  float cubic_coefficient_ = -0.75F;
  bool excludes_outside_ = false;
  bool antialiases_ = false;
};

}  // namespace sardonyx
