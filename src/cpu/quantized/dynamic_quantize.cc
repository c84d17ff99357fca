#include <algorithm>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"
#include "cpu/product/gemm.h"
#include "ops/quantize/linear.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kLeastElementsOfTask = 8192;

Step plan(const ByteKernels& kernels, const StepShapes& shapes) {
  const int64_t size = element_count(shapes.input(0));
  const int64_t tasks = std::clamp<int64_t>(size / kLeastElementsOfTask, 1, shapes.threads);
  const auto run = [&kernels, size, tasks](KernelContext& context) {
    const float* values = floats(context, 0);
    auto* found = reinterpret_cast<Extremes*>(context.scratch());
    context.pool().for_each(tasks, [&](int64_t task, int /*thread*/) {
      const Range part = share_of(size, tasks, task);
      found[task] = kernels.find_extremes(values + part.begin, part.size());
    });
    const std::span<const Extremes> all(found, tasks);
    const auto [scale, zero] =
        DynamicQuantizeLinear::choose(std::ranges::min(all, {}, &Extremes::lowest).lowest,
                                      std::ranges::max(all, {}, &Extremes::highest).highest);
    *context.output(1).data<float>() = scale;
    *context.output(2).data<uint8_t>() = zero;
    const Coding coding{scale, zero};
    context.pool().for_each(tasks, [&](int64_t task, int /*thread*/) {
      const Range part = share_of(size, tasks, task);
      kernels.encode({.in = values + part.begin,
                      .in_pitch = 0,
                      .out = context.output().bytes() + part.begin,
                      .out_pitch = 0,
                      .rows = 1,
                      .columns = part.size(),
                      .coding = coding});
    });
  };
  return {"dynamic quantize", run, tasks * sizeof(Extremes)};
}

std::unique_ptr<Kernel> lower_dynamic_quantize(const Lowering& lowering) {
  const Node& node = lowering.node;
  if (!lowering.as<DynamicQuantizeLinear>() || !node.output(0) || !node.output(1) || !node.output(2))
    return nullptr;
  return make_kernel(
      [&kernels = *lowering.kernels.bytes](const StepShapes& shapes) { return plan(kernels, shapes); });
}

const KernelRegistration kRegistration{lower_dynamic_quantize};

}  // namespace
}  // namespace sardonyx::cpu
