#include "cpu/cpu_lowering.h"

#include <algorithm>

namespace sardonyx::cpu {
namespace {

struct RegisteredFactory {
  TypeTest takes;
  KernelFactory factory;
};

std::vector<RegisteredFactory>& registered_factories() {
  static std::vector<RegisteredFactory> factories;
  return factories;
}

class FunctionKernel final : public Kernel {
 public:
  FunctionKernel(std::function<Step(const StepShapes&)> plan, std::vector<size_t> packed_inputs)
      : plan_(std::move(plan)), packed_inputs_(std::move(packed_inputs)) {}

  Step plan(const StepShapes& shapes) const override { return plan_(shapes); }
  bool has_packed(size_t input) const override { return std::ranges::count(packed_inputs_, input) != 0; }

 private:
  std::function<Step(const StepShapes&)> plan_;
  std::vector<size_t> packed_inputs_;
};

}  // namespace

bool Lowering::has_one_result() const {
  const auto is_unread = [](const Wire* wire) { return !wire || wire->is_unused(); };
  return node.output() && std::all_of(node.outputs().begin() + 1, node.outputs().end(), is_unread);
}

KernelRegistration::KernelRegistration(std::initializer_list<KernelFactory> factories)
    : KernelRegistration(is_float32, factories) {}

KernelRegistration::KernelRegistration(TypeTest takes, std::initializer_list<KernelFactory> factories) {
  for (const KernelFactory factory : factories) registered_factories().push_back({takes, factory});
}

std::unique_ptr<Kernel> lower(const Lowering& lowering) {
  const Wire* first = lowering.node.input(0);
  if (!first || !first->fact.is_tensor() || first->fact.dtype == DType::kUndefined) return nullptr;
  // All are asked, since the order of registration is the linker's and must decide nothing.
  std::unique_ptr<Kernel> chosen;
  for (const auto& [takes, factory] : registered_factories()) {
    if (!takes(first->fact.dtype)) continue;
    std::unique_ptr<Kernel> kernel = factory(lowering);
    if (!kernel) continue;
    require(!chosen, "two of the CPU's tuned kernels take {}", lowering.node);
    chosen = std::move(kernel);
  }
  return chosen;
}

std::unique_ptr<Kernel> make_kernel(std::function<Step(const StepShapes&)> plan,
                                    std::vector<size_t> packed_inputs) {
  return std::make_unique<FunctionKernel>(std::move(plan), std::move(packed_inputs));
}

}  // namespace sardonyx::cpu
