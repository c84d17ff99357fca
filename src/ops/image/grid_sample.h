#pragma once

#include "ops/core/op.h"
#include "ops/nn/interpolation.h"

namespace sardonyx {

/// Inputs: X [batch, channels, spatial...] and a grid [batch, output spatial..., coordinates], whose
/// coordinates run from -1 to 1 and name the last axis first.
class GridSample final : public Op {
 public:
  enum class Padding { kZeros, kBorder, kReflection };
  static constexpr float kCubicCoefficient = -0.75F;

  explicit GridSample(AttributeReader& attributes);

  /// How many elements along each axis a point is made from.
  int taps_of_axis() const;
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Interpolation mode;
  const Padding padding;
  const bool aligns_corners;

 private:
  struct Block;

  /// Moves a coordinate from beyond the image's edges to where the padding takes its value from.
  double fold_in(double coordinate, double length) const;
  /// In the grid's own precision, which decides ties between neighbours.
  template <class T>
  double to_pixels(T coordinate, int64_t length) const;
  void add_axis_taps(double coordinate, int64_t length, std::vector<Tap>& taps) const;
  void for_blocks(const KernelContext& context, FunctionRef<void(const Block&)> body) const;
  void select(KernelContext& context) const;
  template <class T>
  void interpolate(const KernelContext& context, const Tensor& x, Tensor& y) const;
};

}  // namespace sardonyx
