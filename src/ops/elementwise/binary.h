#pragma once

#include "ops/core/op.h"
#include "ops/elementwise/opcode.h"

namespace sardonyx {

/// A function of exactly two inputs, with NumPy's broadcasting. Both have one type, except for kPow.
class BinaryOp final : public Op {
 public:
  explicit BinaryOp(Opcode function) : function(function) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  Widening widening() const override { return Widening::kFloats; }

  bool gives_bool() const;

  const Opcode function;
};

}  // namespace sardonyx
