#pragma once

#include "ops/core/op.h"
#include "ops/linear/row_subtraction.h"

namespace sardonyx {

/// An operator that eliminates in float64, in each of a stack of square matrices.
class Elimination : public Op {
 public:
  void compute(KernelContext& context) const override;
  /// For a provider that has a faster loop with the same bits.
  virtual void eliminate(KernelContext& context, SubtractRows subtract) const = 0;

 protected:
  /// That of input 0, which is checked.
  static const Dims& square_shape(const ShapeContext& context);
};

}  // namespace sardonyx
