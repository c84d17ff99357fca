#include "runtime/states.h"

#include <algorithm>

#include "ops/core/op.h"
#include "ops/core/stateful.h"
#include "passes/simplify/shape_arithmetic.h"

namespace sardonyx {
namespace {

/// Other readers might leave a view of the state behind. `earlier` has the Stateful nodes before the writer.
bool may_overwrite(const Node& writer, size_t input, const NodeSet& earlier) {
  const Wire& state = *writer.input(input);
  return !state.is_graph_output() && std::ranges::all_of(state.uses(), [&](const Use& use) {
    if (use.node == &writer) return use.input == input;
    return reads_only_shapes(*use.node) || earlier.contains(use.node);
  });
}

}  // namespace

std::vector<GraphState> find_states(const Graph& graph) {
  std::vector<GraphState> states;
  NodeSet earlier;
  for (const Node& node : graph.nodes()) {
    const auto* stateful = node.as<Stateful>();
    if (!stateful) continue;
    for (const StateLink& link : stateful->state_links()) {
      const Wire* from = node.input(link.input);
      const Wire* to = node.output(link.output);
      if (!from || !to || !from->is_graph_input() || from->constant() || !to->is_graph_output() ||
          !may_overwrite(node, link.input, earlier))
        continue;
      const auto input = std::ranges::find(graph.inputs(), from) - graph.inputs().begin();
      const auto output =
          std::ranges::find(graph.outputs(), to, &GraphOutput::wire) - graph.outputs().begin();
      states.push_back({static_cast<size_t>(input), static_cast<size_t>(output)});
    }
    earlier.insert(&node);
  }
  return states;
}

bool is_bound_in_place(const GraphState& state, std::span<const Value> inputs,
                       std::span<const OutputBinding> outputs) {
  if (state.output >= outputs.size() || !inputs[state.input].is_tensor()) return false;
  const Tensor& from = inputs[state.input].tensor();
  const Tensor& to = outputs[state.output].memory;
  return from.size() > 0 && from.bytes() == to.bytes() && from.dtype() == to.dtype() &&
         from.shape() == to.shape() && from.device() == kHost && to.device() == kHost;
}

}  // namespace sardonyx
