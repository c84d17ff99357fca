#include "cpu/cpu_provider.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "cpu/conv_banded.h"
#include "cpu/epilogue.h"
#include "cpu/lowering.h"
#include "passes/fuse_elementwise.h"
#include "passes/layout.h"

namespace sardonyx {
namespace cpu {

// cmake/kernels.cmake compiles those that suit the architecture.
namespace avx512 {
Kernels make_kernels();
}
namespace avx2 {
Kernels make_kernels();
}
namespace neon {
Kernels make_kernels();
}
namespace baseline {
Kernels make_kernels();
}

}  // namespace cpu

namespace {

struct Isa {
  std::string name;
  /// Null for the portable kernels alone.
  cpu::Kernels (*make_kernels)();
};

std::vector<Isa> usable_isas() {
  std::vector<Isa> isas;
#if defined(__x86_64__)
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    isas.push_back({"avx512", cpu::avx512::make_kernels});
  }
  if (has_avx2) isas.push_back({"avx2", cpu::avx2::make_kernels});
  if (!__builtin_cpu_supports("ssse3")) return {{"baseline", nullptr}};
#elif defined(__aarch64__)
  isas.push_back({"neon", cpu::neon::make_kernels});
#endif
  isas.push_back({"baseline", cpu::baseline::make_kernels});
  return isas;
}

Isa find_isa(const std::string& name, std::string_view asker) {
  const std::vector<Isa> isas = usable_isas();
  const auto found = std::ranges::find(isas, name, &Isa::name);
  if (found == isas.end()) {
    fail(ErrorCode::kInvalidArgument, "{} asks for the instruction set '{}', but this machine has only: {}",
         asker, name, join(available_isas(), ", "));
  }
  return *found;
}

class CpuProvider final : public Provider {
 public:
  explicit CpuProvider(const Isa& isa) {
    if (isa.make_kernels) kernels_ = isa.make_kernels();
  }

  void rewrite(Graph& graph, OptimizationLevel level) const override {
    if (!kernels_) return;
    use_channels_last(graph, level >= OptimizationLevel::kLayout);
    if (level < OptimizationLevel::kExtended) return;
    fuse_elementwise(graph, {[](const Node& node) { return cpu::is_vector_elementwise(node); },
                             [](const Node& node) { return node.output()->fact.dtype == DType::kFloat32; },
                             cpu::Epilogue::kMostTerms});
    cpu::join_pointwise_to_depthwise(graph);
  }

  std::unique_ptr<Kernel> compile(const Node& node, ThreadPool& pool) const override {
    const auto is_float32 = [](const Wire* wire) {
      return wire && wire->fact.is_tensor() && wire->fact.dtype == DType::kFloat32;
    };
    if (!kernels_ || !is_float32(node.input(0))) return nullptr;
    const std::lock_guard lock(mutex_);
    return cpu::lower({node, Fused::of(node), *kernels_, pool, memory_});
  }

 private:
  std::optional<cpu::Kernels> kernels_;
  mutable std::mutex mutex_;
  mutable cpu::WeightMemory memory_;
};

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : usable_isas()) names.push_back(isa.name);
  return names;
}

std::string default_isa() {
  const char* forced = std::getenv("SARDONYX_ISA");
  return forced && *forced ? find_isa(forced, "SARDONYX_ISA").name : usable_isas().front().name;
}

cpu::Kernels default_kernels() {
  const Isa isa = find_isa(default_isa(), "SARDONYX_ISA");
  require(isa.make_kernels != nullptr, "this processor is too old for the tuned kernels");
  return isa.make_kernels();
}

std::shared_ptr<const Provider> make_cpu_provider(const std::string& isa) {
  return std::make_shared<CpuProvider>(find_isa(isa, "The caller"));
}

}  // namespace sardonyx
