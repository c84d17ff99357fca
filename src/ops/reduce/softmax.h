#pragma once

#include "ops/core/op.h"

namespace sardonyx {

class Softmax final : public FloatOp {
 public:
  enum class Function { kSoftmax, kLogSoftmax, kHardmax };

  Softmax(Function function, int64_t axis, bool flattens = false)
      : function(function), axis(axis), flattens(flattens) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Function function;
  /// May be negative.
  const int64_t axis;
  /// Whether `axis` and all after it count as one, as before opset 13.
  const bool flattens;
};

/// Hardmax's result: 1 at the given position of each line, and 0 elsewhere.
void mark_positions(const int64_t* positions, const AxisSplit& split, Tensor& output, ThreadPool& pool);

}  // namespace sardonyx
