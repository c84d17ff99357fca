#pragma once

#include <optional>
#include <utility>

#include "ops/core/op.h"

namespace sardonyx {

/// Which elements share a scale and a zero point. A scale with one element serves the whole tensor, whatever
/// this says.
struct Granularity {
  /// May be negative.
  int64_t axis = 1;
  /// Zero for one scale at each position along the axis.
  int64_t block_size = 0;
};

class QuantizeLinear final : public Op {
 public:
  explicit QuantizeLinear(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Granularity granularity;
  /// The type of the division, if not that of the scale.
  const std::optional<DType> precision;

 private:
  std::optional<DType> output_dtype_;
  bool saturate_;
};

class DynamicQuantizeLinear final : public Op {
 public:
  /// The scale and the zero point for a range that includes zero.
  static std::pair<float, uint8_t> choose(float lowest, float highest);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

class DequantizeLinear final : public Op {
 public:
  explicit DequantizeLinear(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Granularity granularity;

 private:
  std::optional<DType> output_dtype_;
};

}  // namespace sardonyx
