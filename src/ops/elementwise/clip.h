#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// min(max(x, input 1), input 2). Each bound is optional and has one element. NaN in x stays NaN, and a bound
/// that is NaN has no effect.
class Clip final : public NumericOp {
 public:
  /// What a file means by omitting input 1 or 2 for floats: the furthest finite number, which clips an
  /// infinity.
  static Tensor default_bound(size_t input, DType dtype);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

}  // namespace sardonyx
