#include "cpu/cpu_provider.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/platform/mutex.h"
#include "cpu/conv/banded.h"
#include "cpu/conv/gated.h"
#include "cpu/conv/idle_taps.h"
#include "cpu/cpu_lowering.h"
#include "cpu/epilogue.h"
#include "cpu/isa.h"
#include "cpu/layers/short_chains.h"
#include "cpu/product/turned_products.h"
#include "cpu/quantized/mean_of_codes.h"
#include "ops/fused/integer_product.h"
#include "passes/attention/caches.h"
#include "passes/fuse/elementwise.h"
#include "passes/layout/channels_last.h"
#include "passes/precision/raise.h"
#include "passes/quantized/layers.h"
#include "passes/rows/unread_rows.h"

namespace sardonyx {
namespace {

using cpu::Isa;
using cpu::usable_isas;

Isa find_isa(const std::string& name, std::string_view asker) {
  const std::vector<Isa>& isas = usable_isas();
  auto found = std::ranges::find(isas, name, &Isa::name);
  // An instruction set whose extensions the processor lacks is plain already.
  if (found == isas.end() && name.ends_with(Isa::kPlainSuffix))
    found = std::ranges::find(isas, name.substr(0, name.size() - Isa::kPlainSuffix.size()), &Isa::name);
  if (found == isas.end()) {
    fail(ErrorCode::kInvalidArgument, "{} asks for the instruction set '{}', but this machine has only: {}",
         asker, name, join(available_isas(), ", "));
  }
  return *found;
}

class CpuProvider final : public Provider {
 public:
  CpuProvider(const Isa& isa, const CpuOptions& options)
      : kernels_(isa.kernels()), rounds_each_node_(options.rounds_each_node) {
    if (kernels_ && options.rounds_to_bfloat16) kernels_->bfloat16 = isa.bfloat16;
  }

  void choose_types(Graph& graph) const override {
    if (kernels_ && !rounds_each_node_) raise_precision(graph);
  }

  void rewrite(Graph& graph, OptimizationLevel level) const override {
    if (!kernels_) return;
    if (level >= OptimizationLevel::kExtended) {
      skip_unread_rows(graph);
      cpu::drop_idle_taps(graph);
    }
    use_channels_last(graph, level >= OptimizationLevel::kLayout);
    if (level < OptimizationLevel::kExtended) return;
    fuse_caches_into_attention(graph);
    tabulate_functions_of_codes(graph);
    cpu::average_codes(graph);
    cpu::turn_thin_products(graph);
    fuse_elementwise(graph, {[this](const Node& node) { return cpu::is_vector_elementwise(node, *kernels_); },
                             [](const Node& node) {
                               const IntegerProduct* product = as_integer_product(node.op.get());
                               return node.output()->fact.dtype == DType::kFloat32 ||
                                      (product && product->codes);
                             },
                             cpu::Epilogue::kMostTerms});
    cpu::join_pointwise_to_depthwise(graph, *kernels_);
    cpu::join_gates_to_pointwise(graph, *kernels_);
  }

  std::unique_ptr<Kernel> compile(const Node& node, ThreadPool& pool) const override {
    if (!kernels_) return nullptr;
    const std::lock_guard lock(mutex_);
    memory_.turn_to(node);
    const Fused fused = Fused::of(node);
    const cpu::Lowering lowering{node, fused, *kernels_, pool, memory_};
    if (auto chain = cpu::lower_short_chain(lowering)) return chain;
    return cpu::lower(lowering);
  }

  Tensor hold(const Tensor& constant) const override {
    const std::lock_guard lock(mutex_);
    return memory_.hold(constant);
  }

  void keep_journal(const std::shared_ptr<WeightJournal>& journal) const override {
    memory_.keep_journal(journal);
  }

 private:
  std::optional<cpu::Kernels> kernels_;
  bool rounds_each_node_;
  mutable Mutex mutex_;
  mutable cpu::WeightMemory memory_;
};

}  // namespace

std::vector<std::string> isa_variants() {
  std::vector<std::string> names;
  for (const Isa& isa : usable_isas()) names.push_back(isa.name);
  return names;
}

std::vector<std::string> available_isas() {
  std::vector<std::string> names = isa_variants();
  std::erase_if(names, [](const std::string& name) { return name.ends_with(Isa::kPlainSuffix); });
  return names;
}

std::string default_isa() {
  const char* forced = std::getenv("SARDONYX_ISA");
  return forced && *forced ? find_isa(forced, "SARDONYX_ISA").name : usable_isas().front().name;
}

cpu::Kernels default_kernels() {
  const std::optional<cpu::Kernels> kernels = find_isa(default_isa(), "SARDONYX_ISA").kernels();
  require(kernels.has_value(), "this processor is too old for the tuned kernels");
  return *kernels;
}

bool has_bfloat16(const std::string& isa) { return find_isa(isa, "The caller").bfloat16 != nullptr; }

std::shared_ptr<const Provider> make_cpu_provider(const std::string& isa, const CpuOptions& options) {
  return std::make_shared<CpuProvider>(find_isa(isa, "The caller"), options);
}

}  // namespace sardonyx
