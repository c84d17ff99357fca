#include "cpu/cpu_provider.h"

#include "runtime/provider.h"

namespace sardonyx {
namespace {

class CpuProvider final : public Provider {
 public:
  void rewrite(Graph& /*graph*/, OptimizationLevel /*level*/) const override {}
  std::unique_ptr<Kernel> compile(const Node& /*node*/, ThreadPool& /*pool*/) const override {
    return nullptr;
  }
};

}  // namespace

std::vector<std::string> available_isas() { return {"baseline"}; }

std::string default_isa() { return available_isas().front(); }

std::shared_ptr<const Provider> make_cpu_provider(const std::string& /*isa*/) {
  return std::make_shared<CpuProvider>();
}

}  // namespace sardonyx
