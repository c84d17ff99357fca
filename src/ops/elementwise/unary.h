#pragma once

#include "ops/core/op.h"
#include "ops/elementwise/opcode.h"

namespace sardonyx {

/// A function of each element whose result has the element's type. unary_functions.inc declares them.
class UnaryOp final : public Op {
 public:
  explicit UnaryOp(Opcode function, float alpha = 1, float beta = 0)
      : function(function), alpha(alpha), beta(beta) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  Widening widening() const override { return Widening::kFloatsAndIntegers; }

  const Opcode function;
  const float alpha;
  const float beta;
};

}  // namespace sardonyx
