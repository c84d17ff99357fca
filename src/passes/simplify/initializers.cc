#include "passes/simplify/initializers.h"

#include <set>

#include "base/error.h"

namespace sardonyx {
namespace {

void replace(Graph& graph, const std::map<std::string, Tensor>& values, std::set<std::string>& used) {
  for (Wire& wire : graph.wires()) {
    std::optional<Tensor>& stored = wire.is_graph_input() ? wire.default_value : wire.fact.constant;
    const auto found = stored ? values.find(wire.name) : values.end();
    if (found == values.end()) continue;
    const Tensor& value = found->second;
    if (value.device() != kHost)
      fail(ErrorCode::kInvalidArgument, "The value for the initializer '{}' must be on the CPU.", wire.name);
    if (value.dtype() != stored->dtype() || value.shape() != stored->shape()) {
      fail(ErrorCode::kInvalidArgument, "The initializer '{}' is {}{}, so it cannot be replaced by {}{}.",
           wire.name, stored->dtype(), stored->shape(), value.dtype(), value.shape());
    }
    // A copy, since the caller may change or free its own.
    stored.reset();
    stored = value.clone();
    used.insert(wire.name);
  }
  for (const Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) replace(*subgraph, values, used);
  }
}

}  // namespace

std::vector<std::string> replace_initializers(Graph& graph, const std::map<std::string, Tensor>& values) {
  if (values.empty()) return {};
  std::set<std::string> used;
  replace(graph, values, used);
  std::vector<std::string> unknown;
  for (const auto& [name, value] : values) {
    if (!used.contains(name)) unknown.push_back(name);
  }
  return unknown;
}

void freeze_defaults(Graph& graph) {
  for (Wire* wire : Wires(graph.inputs())) {
    if (wire->default_value) graph.freeze_input(wire, *wire->default_value);
  }
}

}  // namespace sardonyx
