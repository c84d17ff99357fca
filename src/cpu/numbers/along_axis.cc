// Softmax, LogSoftmax, Hardmax, ArgMax, ArgMin, CumSum and CumProd.

#include <limits>

#include "base/convert.h"
#include "cpu/cpu_lowering.h"
#include "cpu/numbers/line_walk.h"
#include "cpu/numbers/types.h"
#include "ops/reduce/cumulative.h"
#include "ops/reduce/ranking.h"
#include "ops/reduce/softmax.h"

namespace sardonyx::cpu {
namespace {

AxisSplit split_around(const Shape& shape, int64_t axis) {
  return split_at_axis(shape, normalize_axis(axis, shape.size()));
}

Step step_of(std::string description, const LineWalk& walk) {
  if (!walk) return {};
  return {.description = std::move(description), .run = [walk](KernelContext& context) {
            walk.run(context.pool(), context.input(0).bytes(), context.output().bytes());
          }};
}

/// A vector's lanes count in 32 bits.
bool has_countable_lines(const AxisSplit& split) {
  return split.length <= std::numeric_limits<int32_t>::max();
}

Step plan_hardmax(const Kernels& kernels, DType dtype, const AxisSplit& split) {
  const LineWalk walk(kernels, {LineFunction::kArgMax}, dtype, split);
  if (!walk) return {};
  const auto run = [walk, split](KernelContext& context) {
    walk.run(context.pool(), context.input(0).bytes(), context.scratch());
    mark_positions(reinterpret_cast<const int64_t*>(context.scratch()), split, context.output(),
                   context.pool());
  };
  return {
      .description = "position", .run = run, .scratch_bytes = split.outer * split.inner * sizeof(int64_t)};
}

std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering) {
  const auto* softmax = lowering.as<Softmax>();
  if (!softmax) return nullptr;
  return make_kernel([&kernels = lowering.kernels, softmax](const StepShapes& shapes) -> Step {
    const Shape shape = shapes.input(0);
    if (shape.empty() || softmax->axis >= std::ssize(shape)) return {};
    AxisSplit split = split_around(shape, softmax->axis);
    if (softmax->flattens) split.length *= std::exchange(split.inner, 1);
    const DType dtype = shapes.inputs[0]->dtype;
    if (!has_countable_lines(split)) return {};
    if (softmax->function == Softmax::Function::kHardmax) return plan_hardmax(kernels, dtype, split);
    const bool takes_log = softmax->function == Softmax::Function::kLogSoftmax;
    const LineSettings settings{takes_log ? LineFunction::kLogSoftmax : LineFunction::kSoftmax};
    Step step = step_of("softmax", LineWalk(kernels, settings, dtype, split));
    step.overwritable_inputs = {0};
    return step;
  });
}

std::unique_ptr<Kernel> lower_arg_extreme(const Lowering& lowering) {
  const auto* extreme = lowering.as<ArgExtreme>();
  if (!extreme) return nullptr;
  return make_kernel([&kernels = lowering.kernels, extreme](const StepShapes& shapes) -> Step {
    const AxisSplit split = split_around(shapes.input(0), extreme->axis);
    if (!has_countable_lines(split)) return {};
    const LineSettings settings{
        .function = extreme->finds_greatest ? LineFunction::kArgMax : LineFunction::kArgMin,
        .is_reversed = extreme->prefers_last};
    return step_of("position", LineWalk(kernels, settings, shapes.inputs[0]->dtype, split));
  });
}

std::unique_ptr<Kernel> lower_cumulative(const Lowering& lowering) {
  const auto* cumulative = lowering.as<Cumulative>();
  if (!cumulative) return nullptr;
  const LineSettings settings{
      .function = cumulative->multiplies ? LineFunction::kCumProd : LineFunction::kCumSum,
      .is_reversed = cumulative->direction.reverse,
      .is_exclusive = cumulative->direction.exclusive};
  return make_kernel([&kernels = lowering.kernels, settings](const StepShapes& shapes) -> Step {
    if (!kernels.numbers->line_kernel(settings.function, shapes.inputs[0]->dtype).rows) return {};
    // The axis is an input, and may change from run to run.
    return {.description = "scan", .run = [&kernels, settings](KernelContext& context) {
              const Tensor& input = context.input(0);
              LineWalk(kernels, settings, input.dtype(),
                       split_around(input.shape(), to_int(context.input(1))))
                  .run(context.pool(), input.bytes(), context.output().bytes());
            }};
  });
}

const KernelRegistration kRegistration{is_number, {lower_softmax, lower_arg_extreme, lower_cumulative}};

}  // namespace
}  // namespace sardonyx::cpu
