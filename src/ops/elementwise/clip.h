#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// min(max(x, input 1), input 2). Each bound is optional and has one element. NaN in x stays NaN, and a bound
/// that is NaN has no effect.
class Clip final : public NumericOp {
 public:
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

}  // namespace sardonyx
