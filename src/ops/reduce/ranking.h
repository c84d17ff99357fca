#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// ArgMax and ArgMin.
class ArgExtreme final : public NumericOp {
 public:
  ArgExtreme(AttributeReader& attributes, bool finds_greatest);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const bool finds_greatest;
  /// May be negative.
  const int64_t axis;
  const bool keep_dims;
  /// Among equal elements.
  const bool prefers_last;
};

}  // namespace sardonyx
