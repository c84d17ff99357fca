#pragma once

#include "base/function_ref.h"
#include "ops/core/op.h"
#include "ops/core/stateful.h"

namespace sardonyx {

/// A depthwise convolution over time that carries its last samples from call to call.
/// Inputs: X [batch, channels, length], weights [channels, 1, kernel], optional bias, optional history.
class CausalConv final : public FloatOp, public Stateful {
 public:
  /// Replaces each value by its SiLU.
  using Silu = FunctionRef<void(float* values, int64_t count)>;

  explicit CausalConv(AttributeReader& attributes);

  std::vector<StateLink> state_links() const override { return {{3, 1}}; }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  void compute_with(Silu silu, KernelContext& context) const;

 private:
  int64_t dilation_;
  bool applies_silu_;
};

}  // namespace sardonyx
