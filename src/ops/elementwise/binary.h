#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// A function of exactly two inputs, with NumPy's broadcasting. Both have one type, except for kPow.
class BinaryOp final : public Op {
 public:
  enum class Function {
    kAdd,
    kSub,
    kMul,
    kDiv,
    kMod,   ///< The result has the sign of the divisor.
    kFmod,  ///< The result has the sign of the dividend.
    kPow,
    kMax,  ///< NaN if either is, as for kMin.
    kMin,
    kPRelu,
    kBitwiseAnd,
    kBitwiseOr,
    kBitwiseXor,
    kShiftLeft,
    kShiftRight,
    // The rest give bool.
    kAnd,
    kOr,
    kXor,
    kEqual,
    kGreater,
    kGreaterOrEqual,
    kLess,
    kLessOrEqual,
  };

  explicit BinaryOp(Function function) : function(function) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  Widening widening() const override { return Widening::kFloats; }

  bool gives_bool() const { return function >= Function::kAnd; }

  const Function function;
};

}  // namespace sardonyx
