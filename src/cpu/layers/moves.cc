// Operators that only move elements run their portable kernels, which are vectorised already. These steps add
// what only a plan can use: that an output may be its input's memory.
#include "cpu/cpu_lowering.h"
#include "ops/shape/movement.h"
#include "ops/shape/transpose.h"

namespace sardonyx::cpu {
namespace {

std::unique_ptr<Kernel> lower_transpose(const Lowering& lowering) {
  const auto* transpose = lowering.as<Transpose>();
  if (!transpose) return nullptr;
  return make_kernel([transpose](const StepShapes& shapes) -> Step {
    Shape box = shapes.output();
    std::vector<Ints> strides{permuted(strides_of(shapes.input(0)), transpose->perm(box.size())),
                              strides_of(box)};
    merge_axes(box, strides);
    if (box.size() == 1) return {.description = "view", .is_view = true};
    const auto run = [box, source = Strided{0, strides[0]},
                      target = Strided{0, strides[1]}](KernelContext& context) {
      copy_box(context.pool(), box, context.input(0), source, context.output(), target);
    };
    return {.description = "transpose", .run = run};
  });
}

/// A scatter that is the last to read its data need not copy them.
std::unique_ptr<Kernel> lower_scatter(const Lowering& lowering) {
  const Node& node = lowering.node;
  if (!node.is("ScatterND") && !node.is("ScatterElements") && !node.is("TensorScatter")) return nullptr;
  return make_kernel([op = lowering.op()](const StepShapes&) -> Step {
    return {.description = "scatter",
            .run = [op](KernelContext& context) { run_portable(*op, context); },
            .overwritable_inputs = {0}};
  });
}

constexpr bool is_not_text(DType dtype) { return dtype != DType::kString; }

const KernelRegistration kRegistration{is_not_text, {lower_transpose, lower_scatter}};

}  // namespace
}  // namespace sardonyx::cpu
