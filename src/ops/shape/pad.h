#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// The inputs are always data, pads and optionally the constant value and the axes: the attributes of opsets
/// before 11 are expanded into them.
class Pad final : public Op {
 public:
  enum class Mode { kConstant, kReflect, kEdge, kWrap };

  explicit Pad(AttributeReader& attributes);

  /// What is added before each axis of the input, then what is added after each. A negative amount crops.
  /// Throws NotKnownYet unless the pads and axes are constant and the rank is known.
  Ints pads(const ShapeContext& context) const;

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Mode mode;
};

}  // namespace sardonyx
