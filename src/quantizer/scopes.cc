#include "quantizer/scopes.h"

#include <algorithm>

namespace sardonyx::quantizer {

std::list<Scope> scopes_of(const Graph& main) {
  // Subgraphs are never const, so the main graph is given in the same way.
  std::list<Scope> scopes{{const_cast<Graph&>(main)}};
  for (const Scope& scope : scopes) {
    for (Node& node : scope.graph.nodes()) {
      for (Graph* subgraph : node.subgraphs()) scopes.push_back({*subgraph, &scope, &node});
    }
  }
  return scopes;
}

Origin origin_of(const Scope& scope, Wire* wire) {
  if (!scope.owner || !wire->is_graph_input()) return {&scope, wire};
  const Wires& inputs = scope.graph.inputs();
  const auto from_end = static_cast<size_t>(inputs.end() - std::ranges::find(inputs, wire));
  if (from_end > scope.owner->capture_count) return {&scope, wire};
  return origin_of(*scope.outer, scope.owner->input(scope.owner->inputs().size() - from_end));
}

const Tensor* stored_value(const Scope& scope, Wire* wire) {
  if (!wire) return nullptr;
  const Wire* origin = origin_of(scope, wire).wire;
  return origin->producer() || origin->is_graph_input() ? nullptr : origin->constant();
}

Wire* reach(const Scope& scope, const Origin& value) {
  if (&scope == value.scope) return value.wire;
  Wire* outer = reach(*scope.outer, value);
  Node& owner = *scope.owner;
  for (size_t from_end = 1; from_end <= owner.capture_count; ++from_end) {
    if (owner.input(owner.inputs().size() - from_end) == outer)
      return scope.graph.inputs()[scope.graph.inputs().size() - from_end];
  }
  scope.outer->graph.set_input(owner, owner.inputs().size(), outer);
  ++owner.capture_count;
  for (Graph* subgraph : owner.subgraphs()) {
    Wire* stand_in = subgraph->add_wire(outer->name);
    stand_in->fact = outer->fact;
    subgraph->add_input(stand_in);
  }
  return scope.graph.inputs().back();
}

std::span<Wire* const> own_inputs(const Node& node) {
  return std::span(node.inputs()).first(node.inputs().size() - node.capture_count);
}

const std::string& key_of(const Node& node) {
  const auto first = std::ranges::find_if(node.outputs(), [](const Wire* wire) { return wire != nullptr; });
  return first == node.outputs().end() ? node.name : (*first)->name;
}

bool is_quantizable(const Wire* wire) {
  if (!wire || !wire->fact.is_tensor()) return false;
  const DType dtype = wire->fact.dtype;
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

}  // namespace sardonyx::quantizer
