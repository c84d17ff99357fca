#include "cpu/layers/float16_cast.h"

#include "ops/elementwise/cast.h"

namespace sardonyx::cpu {
namespace {

template <class From, class To>
std::unique_ptr<Kernel> kernel_of(DType from, void (*convert)(const From*, int64_t, To*)) {
  if (!convert) return nullptr;
  return make_kernel([from, convert](const StepShapes& shapes) {
    // Inside a subgraph, the type may have been only the file's claim.
    if (shapes.inputs[0]->dtype != from) return Step{};
    return Step{"cast", [convert](KernelContext& context) {
                  const auto* in = reinterpret_cast<const From*>(context.input(0).bytes());
                  auto* out = reinterpret_cast<To*>(context.output().bytes());
                  context.pool().for_ranges(context.output().size(), 1, [&](int64_t begin, int64_t end) {
                    convert(in + begin, end - begin, out + begin);
                  });
                }};
  });
}

}  // namespace

std::unique_ptr<Kernel> lower_float16_cast(const Node& node, const Kernels& kernels) {
  const Cast* cast = node.as<Cast>();
  if (!cast || !node.input(0)->fact.is_tensor()) return nullptr;
  const DType from = node.input(0)->fact.dtype;
  if (from == DType::kFloat16 && cast->to == DType::kFloat32) return kernel_of(from, kernels.from_float16);
  if (from == DType::kFloat32 && cast->to == DType::kFloat16) return kernel_of(from, kernels.to_float16);
  return nullptr;
}

}  // namespace sardonyx::cpu
