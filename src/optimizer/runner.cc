#include "optimizer/runner.h"

#include <algorithm>

#include "optimizer/housekeeping.h"
#include "passes/simplify/captures.h"

namespace sardonyx {
namespace {

// Real models come to rest in a few. Passes that undid one another never would.
constexpr int kMostRounds = 64;

}  // namespace

bool PassRunner::run(const Pass& pass) {
  if (steps_.size() >= most_steps_ || !run_on(graph_, pass)) return false;
  steps_.emplace_back(pass.name);
  return true;
}

void PassRunner::run_all(const std::vector<const Pass*>& passes, bool repeats) {
  bool changed = true;
  for (int round = 0; changed && round < (repeats ? kMostRounds : 1); ++round) {
    changed = false;
    for (const Pass* pass : passes) changed |= !(pass->flags & Pass::kLast) && run(*pass);
  }
}

bool PassRunner::run_on(Graph& graph, const Pass& pass) {
  bool changed = false;
  for (Node& node : graph.nodes()) {
    if ((pass.flags & Pass::kMainGraph) || node.is_sealed || node.subgraphs().empty()) continue;
    mark_shared_captures(node);
    bool changed_inside = false;
    for (Graph* subgraph : node.subgraphs()) changed_inside |= run_on(*subgraph, pass);
    if (changed_inside) remove_unused_captures(graph, node);
    changed |= changed_inside;
  }
  changed |= pass.run(graph, context_);
  forget_stray_wires(graph);
  if (!changed) return false;
  make_node_names_unique(graph, false);
  name_new_constants(graph);
  return true;
}

}  // namespace sardonyx
