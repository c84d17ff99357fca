#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// A function of each element whose result has the element's type.
class UnaryOp final : public Op {
 public:
  /// Where a function has parameters, its formula says how it uses them.
  enum class Function {
    kAbs,
    kAcos,
    kAcosh,
    kAsin,
    kAsinh,
    kAtan,
    kAtanh,
    kBitwiseNot,
    kCeil,
    kCelu,  ///< x > 0 ? x : alpha * (exp(x / alpha) - 1)
    kCos,
    kCosh,
    kElu,  ///< x < 0 ? alpha * (exp(x) - 1) : x
    kErf,
    kExp,
    kExpm1,
    kFloor,
    kGelu,
    kGeluTanh,
    kHardSigmoid,  ///< clamp(alpha * x + beta, 0, 1)
    kHardSwish,
    kLeakyRelu,  ///< x < 0 ? alpha * x : x
    kLog,
    kLog1p,
    kMish,
    kNeg,
    kNot,
    kReciprocal,
    kRelu,
    kRound,
    kSelu,    ///< beta * (x > 0 ? x : alpha * (exp(x) - 1))
    kShrink,  ///< x < -alpha ? x + beta : x > alpha ? x - beta : 0
    kSigmoid,
    kSign,
    kSin,
    kSinh,
    kSoftplus,
    kSoftsign,
    kSqrt,
    kSwish,  ///< x * sigmoid(alpha * x)
    kTan,
    kTanh,
    kThresholdedRelu,  ///< x > alpha ? x : 0
  };

  explicit UnaryOp(Function function, float alpha = 1, float beta = 0)
      : function(function), alpha(alpha), beta(beta) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  Widening widening() const override { return Widening::kFloatsAndIntegers; }

  const Function function;
  const float alpha;
  const float beta;
};

}  // namespace sardonyx
