#include "optimizer/housekeeping.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/write/wire_names.h"
#include "ops/core/attribute_reader.h"

namespace sardonyx {
namespace {

bool note_captures(Graph& graph, const WireNames& names) {
  bool changed = false;
  for (Node& node : graph.nodes()) {
    const auto captures = std::span(node.inputs()).last(node.capture_count);
    for (Graph* subgraph : node.subgraphs())
      changed |= note_captures(*subgraph, WireNames(*subgraph, &names, &node));
    if (captures.empty() || find_attribute(node.attributes, kCapturesAttribute)) continue;
    std::vector<std::string> captured;
    for (const Wire* wire : captures) captured.push_back(names.of(wire));
    std::ranges::sort(captured);
    set_attribute(node.attributes, kCapturesAttribute, std::move(captured));
    changed = true;
  }
  return changed;
}

}  // namespace

bool remove_unused_initializers(Graph& graph, bool keeps_inputs) {
  bool changed = false;
  for (Wire& wire : graph.wires()) {
    const bool is_stored =
        wire.is_graph_input() ? wire.default_value && !keeps_inputs : wire.constant() && !wire.producer();
    if (!is_stored || !wire.is_unused()) continue;
    if (wire.is_graph_input()) graph.remove_input(&wire);
    wire.fact.constant.reset();
    changed = true;
  }
  return changed;
}

void remove_unused_captures(Graph& graph, Node& node) {
  const std::vector<Graph*> subgraphs = node.subgraphs();
  for (size_t from_end = node.capture_count; from_end > 0; --from_end) {
    const auto stand_in = [&](const Graph* subgraph) {
      return subgraph->inputs()[subgraph->inputs().size() - from_end];
    };
    if (!std::ranges::all_of(subgraphs, &Wire::is_unused, stand_in)) continue;
    for (Graph* subgraph : subgraphs) {
      subgraph->remove_input(stand_in(subgraph));
      forget_stray_wires(*subgraph);
    }
    Wire* outer = node.input(node.inputs().size() - from_end);
    graph.erase_input(node, node.inputs().size() - from_end);
    --node.capture_count;
    if (outer->is_unused() && !outer->producer() && !outer->is_graph_input()) outer->fact.constant.reset();
  }
}

void forget_stray_wires(Graph& graph) {
  graph.wires().remove_if([](const Wire& wire) {
    return wire.is_unused() && !wire.producer() && !wire.is_graph_input() && !wire.constant();
  });
}

bool make_node_names_unique(Graph& graph, bool all) {
  std::unordered_set<std::string> taken;
  std::vector<Node*> nameless;
  for (Node& node : graph.nodes()) {
    if (node.name.empty() ? all : !taken.insert(node.name).second) nameless.push_back(&node);
  }
  size_t serial = 0;
  for (Node* node : nameless) {
    const std::string stem = node->name.empty() ? node->op_type : node->name;
    do node->name = format_text("{}_{}", stem, serial++);
    while (!taken.insert(node->name).second);
  }
  return !nameless.empty();
}

void name_new_constants(Graph& graph) {
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      Wire* wire = node.input(i);
      if (wire && wire->name.empty() && !wire->producer())
        wire->name = format_text("{}_input{}", node.label(), i);
    }
  }
}

bool note_captures(Graph& graph) { return note_captures(graph, WireNames(graph)); }

}  // namespace sardonyx
