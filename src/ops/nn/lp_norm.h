#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// Divides each line along an axis by its norm. A line of zeros stays zeros.
class LpNorm final : public FloatOp {
 public:
  explicit LpNorm(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// One line, counted along the other axes. It is right for elements of any size.
  void compute_line(const KernelContext& context, const AxisSplit& split, int64_t line) const;

  /// May be negative.
  const int64_t axis;
  /// 1 or 2.
  const int64_t p;
};

}  // namespace sardonyx
