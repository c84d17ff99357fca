#include "runtime/tuned_folding.h"

#include "ops/core/builder.h"
#include "runtime/provider.h"

namespace sardonyx {

std::vector<Value> run_on_tuned_kernels(const Node& node, const ProgramOptions& options, ThreadPool& pool) {
  Graph graph;
  Wires inputs(node.inputs().size());
  std::vector<Value> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.input(i)) continue;
    const Fact& fact = node.input(i)->fact;
    // Operands are fed, or the node would be folded again and the provider would keep them packed.
    if (i > 0 && fact.size() <= Fact::kMaxElements) {
      inputs[i] = graph.add_constant(*fact.constant);
      continue;
    }
    inputs[i] = graph.add_wire();
    inputs[i]->fact = fact.without_values();
    graph.add_input(inputs[i]);
    feeds.emplace_back(*fact.constant);
  }
  for (Wire* result : Builder(graph).add_copy(node, inputs)) graph.add_output({.wire = result});

  ProgramOptions on_host{.optimization = OptimizationLevel::kBasic, .providers = options.providers};
  std::erase_if(on_host.providers, [](const auto& provider) { return provider->has_device(); });
  return Program(std::move(graph), on_host, pool).run(feeds, {.pool = pool, .may_share_outputs = true});
}

}  // namespace sardonyx
