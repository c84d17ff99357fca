#include "optimizer/interface.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ops/core/builder.h"
#include "ops/core/inference.h"
#include "optimizer/misread_shapes.h"

namespace sardonyx {
namespace {

void fix_lengths(std::optional<Fact>& type, const std::map<std::string, int64_t>& dimensions) {
  if (!type || !type->shape) return;
  for (Dim& length : *type->shape) {
    if (const auto found = dimensions.find(length.name()); found != dimensions.end()) length = found->second;
  }
}

/// The values that depend on no input, and that an output or a node that does depend on one reads.
Wires find_boundary(Graph& graph) {
  std::unordered_set<const Wire*> variable;
  for (const Wire* input : graph.inputs()) {
    if (!input->default_value) variable.insert(input);
  }
  NodeSet variable_nodes;
  for (const Node& node : graph.nodes()) {
    const auto is_variable = [&](const Wire* wire) { return wire && variable.contains(wire); };
    if (is_pure(node) && std::ranges::none_of(node.inputs(), is_variable)) continue;
    variable_nodes.insert(&node);
    variable.insert(node.outputs().begin(), node.outputs().end());
  }
  Wires boundary;
  const auto is_per_run = [&](const Use& use) { return variable_nodes.contains(use.node); };
  for (Wire& wire : graph.wires()) {
    if (!variable.contains(&wire) && (wire.is_graph_output() || std::ranges::any_of(wire.uses(), is_per_run)))
      boundary.push_back(&wire);
  }
  return boundary;
}

/// An inferred length is only as good as its name, so where it has none the file's stays.
Fact refined(const std::optional<Fact>& declared, const Fact& inferred, bool trusts_numbers) {
  if (!inferred.is_tensor() || !inferred.shape) return declared.value_or(inferred.without_values());
  Fact type = inferred.without_values();
  if (!declared || !declared->shape || declared->shape->size() != type.shape->size()) return type;
  for (size_t axis = 0; axis < type.shape->size(); ++axis) {
    Dim& length = (*type.shape)[axis];
    const Dim& stated = (*declared->shape)[axis];
    if (!length.is_known() && (stated.is_known() ? trusts_numbers : !stated.name().empty())) length = stated;
  }
  return type;
}

bool is_stale(const std::optional<Fact>& declared, const Fact& inferred) {
  return declared && declared->shape && inferred.shape && !may_equal(*declared->shape, *inferred.shape);
}

void correct_stale_shapes(Graph& graph, bool is_main) {
  for (const Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) correct_stale_shapes(*subgraph, false);
  }
  for (Wire& wire : graph.wires()) {
    if (is_stale(wire.declared, wire.fact) && !(is_main && wire.is_graph_input()))
      wire.declared->shape.reset();
  }
  for (GraphOutput& output : graph.take_outputs()) {
    // The checker demands a rank of the main graph's outputs.
    if (is_stale(output.declared, output.wire->fact))
      output.declared->shape =
          is_main ? refined(output.declared, output.wire->fact, true).shape : std::nullopt;
    graph.add_output(std::move(output));
  }
}

}  // namespace

std::vector<std::string> fix_dimensions(Graph& graph, const std::map<std::string, int64_t>& dimensions) {
  std::map<std::string, int64_t> known;
  std::vector<std::string> unknown;
  for (const auto& entry : dimensions) {
    if (entry.second < 0)
      fail(ErrorCode::kInvalidArgument, "The dimension '{}' cannot be set to {}.", entry.first, entry.second);
    const auto has_it = [&](const Wire* input) {
      return std::ranges::count(input->declared->shape.value_or(Dims{}), entry.first, &Dim::name) > 0;
    };
    if (!entry.first.empty() && std::ranges::any_of(graph.inputs(), has_it)) {
      known.insert(entry);
    } else {
      unknown.push_back(entry.first);
    }
  }
  for (Wire& wire : graph.wires()) fix_lengths(wire.declared, known);
  for (GraphOutput& output : graph.take_outputs()) {
    fix_lengths(output.declared, known);
    graph.add_output(std::move(output));
  }
  return unknown;
}

void fix_input_shapes(Graph& graph, const std::map<std::string, Shape>& shapes) {
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(graph.inputs(), name, &Wire::name);
    if (input == graph.inputs().end())
      fail(ErrorCode::kInvalidArgument, "The model has no input '{}'.", name);
    Fact& type = *(*input)->declared;
    if (!type.is_tensor() || (type.shape && !may_equal(*type.shape, to_dims(shape))) ||
        std::ranges::any_of(shape, [](int64_t length) { return length < 0; }))
      fail(ErrorCode::kInvalidArgument, "The input '{}' is {}, so its shape cannot be {}.", name, type,
           shape);
    type.shape = to_dims(shape);
  }
}

bool number_inputs_and_outputs(Graph& graph) {
  bool changed = false;
  const auto rename = [&](std::string& name, std::string_view stem, size_t number) {
    const std::string numbered = format_text("{}_{}", stem, number);
    changed |= std::exchange(name, numbered) != numbered;
  };
  size_t count = 0;
  for (Wire* input : graph.inputs()) {
    if (!input->default_value) rename(input->name, "input", count++);
  }
  for (GraphOutput& output : graph.take_outputs()) {
    rename(output.name, "output", graph.outputs().size());
    graph.add_output(std::move(output));
  }
  return changed;
}

bool narrow_integer_inputs(Graph& graph, int opset) {
  bool changed = false;
  for (Wire* input : graph.inputs()) {
    if (!input->fact.is_tensor() || input->fact.dtype != DType::kInt64 || input->default_value ||
        input->is_graph_output())
      continue;
    const std::vector<Use> uses = input->uses();
    input->fact.dtype = input->declared->dtype = DType::kInt32;
    changed = true;
    if (uses.empty()) continue;
    Wire* widened = Builder(graph, &graph.nodes().front(), opset).cast(input, DType::kInt64);
    for (const Use& use : uses) graph.set_input(*use.node, use.input, widened);
  }
  return changed;
}

bool keep_constant_part(Graph& graph) {
  const Wires boundary = find_boundary(graph);
  graph.take_outputs();
  for (Wire* wire : boundary) graph.add_output({wire->name, wire, wire->fact.without_values()});
  graph.remove_unused_nodes();
  for (Wire* input : Wires(graph.inputs())) {
    if (input->is_unused()) graph.remove_input(input);
  }
  graph.remove_unused();
  return true;
}

bool keep_variable_part(Graph& graph) {
  const Wires boundary = find_boundary(graph);
  for (Wire* wire : boundary) {
    Wire* input = graph.add_wire(wire->name);
    input->declared = input->fact = wire->fact.without_values();
    graph.add_input(input);
    graph.replace_uses(wire, input);
  }
  graph.remove_unused_nodes();
  for (Wire* input : Wires(graph.inputs())) {
    if (input->default_value) graph.remove_input(input);
  }
  graph.remove_unused();
  return !boundary.empty();
}

void correct_stale_shapes(Graph& graph) { correct_stale_shapes(graph, true); }

void state_inferred_types(Graph& graph, bool refines_outputs) {
  for (const Node& node : graph.nodes()) {
    if (is_misread(node)) continue;
    for (Wire* wire : node.outputs()) {
      if (wire && !wire->fact.is_blank()) wire->declared = refined(wire->declared, wire->fact, false);
    }
  }
  for (GraphOutput& output : graph.take_outputs()) {
    if (refines_outputs || !output.declared || !output.declared->shape)
      output.declared = refined(output.declared, output.wire->fact, true);
    graph.add_output(std::move(output));
  }
}

}  // namespace sardonyx
