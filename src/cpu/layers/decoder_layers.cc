// Layers of language models whose portable kernels take their innermost loops from the provider.

#include <algorithm>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/matrices/matrices.h"
#include "ops/attention/linear_attention.h"
#include "ops/nn/causal_conv.h"

namespace sardonyx::cpu {
namespace {

/// For a node whose work does not depend on planning. Narrower floats are left to the portable kernel, around
/// which they are converted.
std::unique_ptr<Kernel> unplanned_kernel(const Lowering& lowering, const char* description,
                                         const std::function<void(KernelContext&)>& run) {
  const auto is_usable = [](const Wire* wire) { return !wire || wire->fact.dtype == DType::kFloat32; };
  if (!lowering.node.output() || !std::ranges::all_of(lowering.node.inputs(), is_usable)) return nullptr;
  return make_kernel([=](const StepShapes&) { return Step{.description = description, .run = run}; });
}

std::unique_ptr<Kernel> lower_linear_attention(const Lowering& lowering) {
  const auto* attention = lowering.as<LinearAttention>();
  if (!attention) return nullptr;
  const LinearAttention::Arithmetic arithmetic{.update_state = lowering.kernels.matrices->update_state,
                                               .weigh_rows = lowering.kernels.weigh_rows};
  return unplanned_kernel(lowering, "linear attention",
                          [=](KernelContext& context) { attention->compute_with(arithmetic, context); });
}

std::unique_ptr<Kernel> lower_causal_conv(const Lowering& lowering) {
  const auto* conv = lowering.as<CausalConv>();
  if (!conv) return nullptr;
  const auto silu = [&kernels = lowering.kernels](float* values, int64_t count) {
    kernels.elementwise(
        {.opcode = Opcode::kSwish, .a = {values}, .out = values, .rows = 1, .columns = count, .alpha = 1});
  };
  return unplanned_kernel(lowering, "causal convolution",
                          [=](KernelContext& context) { conv->compute_with(silu, context); });
}

const KernelRegistration kRegistration{lower_linear_attention, lower_causal_conv};

}  // namespace
}  // namespace sardonyx::cpu
