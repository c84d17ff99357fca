#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// CumSum and CumProd. Input 1 is the axis.
class Cumulative final : public NumericOp {
 public:
  struct Direction {
    bool exclusive = false;
    bool reverse = false;
  };

  Cumulative(AttributeReader& attributes, bool multiplies);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const bool multiplies;
  const Direction direction;
};

}  // namespace sardonyx
