#include <algorithm>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"
#include "cpu/product/gemm.h"
#include "ops/quantize/linear.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kLeastElementsOfTask = 8192;

/// It starts with what the step before has left in the cache, and leaves there what is encoded first.
Extremes find_extremes_backwards(const ByteKernels& kernels, const float* values, Range part) {
  constexpr int64_t kPiece = 16384;
  Extremes all;
  for (int64_t end = part.end; end > part.begin; end -= kPiece) {
    const int64_t count = std::min(kPiece, end - part.begin);
    const Extremes found = kernels.find_extremes(values + end - count, count);
    all = {std::min(all.lowest, found.lowest), std::max(all.highest, found.highest)};
  }
  return all;
}

Step plan(const ByteKernels& kernels, const StepShapes& shapes) {
  const int64_t size = element_count(shapes.input(0));
  const int64_t tasks = std::clamp<int64_t>(size / kLeastElementsOfTask, 1, shapes.threads);
  const auto run = [&kernels, size, tasks](KernelContext& context) {
    const float* values = floats(context, 0);
    auto* found = reinterpret_cast<Extremes*>(context.scratch());
    context.pool().for_each(tasks, [&](int64_t task, int /*thread*/) {
      found[task] = find_extremes_backwards(kernels, values, share_of(size, tasks, task));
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
