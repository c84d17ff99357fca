#include "optimizer/annotations.h"

#include <set>
#include <unordered_set>

#include "onnx/read/message.h"
#include "ops/core/builder.h"

namespace sardonyx {
namespace {

// GraphProto.quantization_annotation, and the fields of TensorAnnotation.
constexpr uint32_t kAnnotation = 14;
constexpr uint32_t kTensorName = 1;
constexpr uint32_t kParameter = 2;

using Names = std::set<std::string, std::less<>>;

/// Also seals each node whose subgraphs have annotations.
Names annotated_names(Graph& graph) {
  Names names;
  for (Message field(graph.extra_fields); field.next();) {
    if (field.field() != kAnnotation) continue;
    for (Message part(field.bytes()); part.next();) {
      if (part.field() == kTensorName) names.emplace(part.bytes());
      if (part.field() == kParameter) names.emplace(read_entry(part.bytes()).second);
    }
  }
  for (Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) {
      Names inner = annotated_names(*subgraph);
      node.is_sealed |= !inner.empty();
      names.merge(inner);
    }
  }
  return names;
}

}  // namespace

AnnotatedValues::AnnotatedValues(Graph& graph) : graph_(graph) {
  const Names wanted = annotated_names(graph);
  for (Wire& wire : graph.wires()) {
    if (wire.is_graph_output() || !wanted.contains(wire.name)) continue;
    names_.push_back(wire.name);
    graph.add_output({wire.name, &wire});
  }
}

void AnnotatedValues::release(int opset) {
  std::vector<GraphOutput> outputs = graph_.take_outputs();
  const size_t own_count = outputs.size() - names_.size();
  for (size_t i = 0; i < own_count; ++i) graph_.add_output(std::move(outputs[i]));
  const std::unordered_set<std::string> kept(names_.begin(), names_.end());
  for (size_t i = 0; i < names_.size(); ++i) {
    Wire* wire = outputs[own_count + i].wire;
    if (wire->name == names_[i] && !wire->is_graph_output()) continue;
    if (wire->is_graph_input() || wire->is_graph_output() || kept.contains(wire->name))
      wire = Builder(graph_, nullptr, opset).add("Identity", {wire});
    wire->name = names_[i];
  }
}

}  // namespace sardonyx
