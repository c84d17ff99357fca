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

/// The given positions of an axis, in their order. Throws if one is out of range.
Tensor gathered(const Tensor& data, size_t axis, const Ints& positions, ThreadPool& pool);

}  // namespace sardonyx
