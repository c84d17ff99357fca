#pragma once

#include "base/function_ref.h"
#include "ops/core/op.h"

namespace sardonyx {

/// A depthwise convolution over time that carries its last samples from call to call.
/// Inputs: X [batch, channels, length], weights [channels, 1, kernel], optional bias, optional history.
class CausalConv final : public FloatOp {
 public:
  /// Replaces each value by its SiLU.
  using Silu = FunctionRef<void(float* values, int64_t count)>;

  explicit CausalConv(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  void compute_with(Silu silu, KernelContext& context) const;

 private:
  int64_t dilation_;
  bool applies_silu_;
};

}  // namespace sardonyx
