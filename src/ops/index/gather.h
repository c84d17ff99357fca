#pragma once

#include "ops/core/op.h"

namespace sardonyx {

class Gather final : public Op {
 public:
  explicit Gather(AttributeReader& attributes) : axis(attributes.get<int64_t>("axis", 0)) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// May be negative.
  const int64_t axis;
};

class GatherElements final : public Op {
 public:
  explicit GatherElements(AttributeReader& attributes) : axis(attributes.get<int64_t>("axis", 0)) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// May be negative.
  const int64_t axis;
};

class GatherND final : public Op {
 public:
  explicit GatherND(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const int64_t batch_axes;
};

/// Makes output 0 of the given positions of an axis, in their order. Throws if one is out of range.
void output_gathered(KernelContext& context, const Tensor& data, size_t axis, const Tensor& positions);

}  // namespace sardonyx
