#include "ops/linear/elimination.h"

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/numbers/numbers.h"
#include "cpu/numbers/types.h"

namespace sardonyx::cpu {
namespace {

std::unique_ptr<Kernel> lower_elimination(const Lowering& lowering) {
  const auto* op = lowering.as<Elimination>();
  if (!op) return nullptr;
  return make_kernel(
      [op, subtract = lowering.kernels.numbers->subtract_rows](const StepShapes& /*shapes*/) -> Step {
        return {.description = "elimination",
                .run = [op, subtract](KernelContext& context) { op->eliminate(context, subtract); }};
      });
}

const KernelRegistration kRegistration{is_number, {lower_elimination}};

}  // namespace
}  // namespace sardonyx::cpu
