#include "ops/nn/lp_norm.h"

#include <algorithm>
#include <cmath>

#include "cpu/cpu_lowering.h"
#include "cpu/numbers/line_walk.h"
#include "ops/elementwise/broadcast_walk.h"

namespace sardonyx::cpu {
namespace {

/// A line whose sum float32 cannot hold is computed again by the portable kernel.
Step plan_lp_norm(const Kernels& kernels, const LpNorm& norm, const Shape& shape) {
  const AxisSplit split = split_at_axis(shape, normalize_axis(norm.axis, shape.size()));
  const LineSettings summing{norm.p == 1 ? LineFunction::kSumOfMagnitudes : LineFunction::kSumOfSquares};
  const Shape whole{split.outer, split.length, split.inner};
  const Shape reduced{split.outer, 1, split.inner};
  const BroadcastWalk::Input operands[] = {{.shape = whole, .element_size = sizeof(float)},
                                           {.shape = reduced, .element_size = sizeof(float)}};
  const int64_t lines = split.outer * split.inner;
  auto run = [&kernels, &norm, split, lines, sums = LineWalk(kernels, summing, DType::kFloat32, split),
              quotients = BroadcastWalk(operands, whole)](KernelContext& context) {
    ThreadPool& pool = context.pool();
    float* norms = scratch_floats(context);
    sums.run(pool, context.input(0).bytes(), context.scratch());
    pool.for_ranges(lines, 2, [&](int64_t begin, int64_t end) {
      for (float& sum : std::span(norms + begin, norms + end)) {
        const float length = norm.p == 1 ? sum : std::sqrt(sum);
        sum = is_safe_variance(sum) ? length : kInfinity;
      }
    });
    const std::byte* inputs[] = {context.input(0).bytes(), context.scratch()};
    float* out = context.output().data<float>();
    quotients.run(
        inputs, pool, 1, [&](std::span<const Elements::Operand> piece, int64_t first, int64_t count) {
          kernels.elementwise(
              {.opcode = Opcode::kDiv,
               .a = {static_cast<const float*>(piece[0].data)},
               .b = {.data = static_cast<const float*>(piece[1].data), .is_splat = piece[1].repeats},
               .out = out + first,
               .rows = 1,
               .columns = count});
        });
    if (std::find(norms, norms + lines, kInfinity) == norms + lines) return;
    pool.for_ranges(lines, 8 * split.length, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        if (norms[line] == kInfinity) norm.compute_line(context, split, line);
      }
    });
  };
  return {.description = "normalize", .run = std::move(run), .scratch_bytes = lines * sizeof(float)};
}

std::unique_ptr<Kernel> lower_lp_norm(const Lowering& lowering) {
  const auto* norm = lowering.as<LpNorm>();
  if (!norm) return nullptr;
  return make_kernel([&kernels = lowering.kernels, norm](const StepShapes& shapes) {
    return shapes.inputs[0]->dtype == DType::kFloat32 ? plan_lp_norm(kernels, *norm, shapes.input(0))
                                                      : Step{};
  });
}

const KernelRegistration kRegistration{lower_lp_norm};

}  // namespace
}  // namespace sardonyx::cpu
