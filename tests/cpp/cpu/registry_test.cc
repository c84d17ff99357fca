#include <gtest/gtest.h>

#include "base/error.h"
#include "cpu/cpu_lowering.h"
#include "cpu/cpu_provider.h"
#include "ops/core/builder.h"

namespace sardonyx::cpu {
namespace {

std::unique_ptr<Kernel> lower_contested(const Lowering& lowering) {
  if (lowering.node.name != "contested") return nullptr;
  return make_kernel([](const StepShapes& /*shapes*/) { return Step{}; });
}

const KernelRegistration kRegistration{lower_contested};

TEST(KernelRegistry, RefusesANodeThatTwoKernelsTake) {
  Graph graph;
  Wire* input = graph.add_wire("x");
  input->fact.dtype = DType::kFloat32;
  graph.add_input(input);
  Node& softmax = *Builder(graph).add("Softmax", {input})->producer();
  const Fused fused = Fused::of(softmax);
  const Kernels kernels = default_kernels();
  WeightMemory memory;
  const Lowering offer{softmax, fused, kernels, ThreadPool::serial(), memory};
  EXPECT_NE(lower(offer), nullptr);
  softmax.name = "contested";
  EXPECT_THROW(lower(offer), Error);
}

}  // namespace
}  // namespace sardonyx::cpu
