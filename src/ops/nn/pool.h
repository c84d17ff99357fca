#pragma once

#include <span>

#include "ops/core/op.h"
#include "ops/nn/window.h"

namespace sardonyx {

/// MaxPool, AveragePool and LpPool. Padding never wins a maximum, and NaN always does. A window that lies
/// wholly in the padding has the lowest value (minus infinity) as its maximum and zero as its average.
class Pool : public FloatOp {
 public:
  enum class Function { kMax, kAverage, kLp };

  Pool(AttributeReader& attributes, Function function);

  Window resolve(std::span<const int64_t> input_spatial) const;
  /// What an average divides by, for each output position of one channel. Never zero.
  std::vector<int64_t> divisors(const Window& resolved) const;
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Function function;
  const WindowAttributes window;
  /// Whether an average counts the padding. What ceil_mode adds beyond the padding never counts.
  const bool count_include_pad;
  /// Whether the indices in a maximum's second output count the first spatial axis fastest.
  const bool column_major;
  /// The order of the norm.
  const double p;

 private:
  /// Whether what a window larger than its image overhangs counts as padding, as it does in ONNX Runtime
  /// before opset 19.
  bool pads_small_images_;
};

}  // namespace sardonyx
