#include "optimizer/checker.h"

#include <algorithm>
#include <unordered_set>

#include "ops/control/if.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/core/signature.h"
#include "optimizer/lenient_inference.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

bool contradicts(const Fact& stated, const Fact& inferred) {
  if (stated.is_blank() || inferred.is_blank()) return false;
  // An optional may be given as its content.
  if (stated.kind == Fact::Kind::kOptional && inferred.kind != stated.kind)
    return contradicts(*stated.content, inferred);
  if (stated.kind != inferred.kind || stated.dtype != inferred.dtype) return true;
  if (stated.content) return contradicts(*stated.content, *inferred.content);
  return stated.shape && inferred.shape && !may_equal(*stated.shape, *inferred.shape);
}

class Checker {
 public:
  explicit Checker(Findings& findings) : findings_(findings) {}

  void bind(Graph& graph) {
    std::unordered_set<std::string_view> names;
    for (Node& node : graph.nodes()) {
      for (Graph* subgraph : node.subgraphs()) bind(*subgraph);
      if (!node.name.empty() && !names.insert(node.name).second)
        report("In {}: an earlier node has the same name", node);
      if (!newest_opset(node.domain) && !find_op(node.domain, node.op_type)) {
        const std::string name = node.domain + "." + node.op_type;
        if (std::ranges::count(findings_.unchecked, name) == 0) {
          findings_.unchecked.push_back(name);
          report("In {}: the operator {} is not supported, so the model cannot load here", node, name);
        }
        seal(node);
      } else if (node.is_sealed || node.op_type.empty() || !attempt(bind_file_node, node)) {
        seal(node);
      }
    }
  }

  void infer(Graph& graph) {
    for (const Wire* input : graph.inputs()) {
      if (input->default_value && input->declared &&
          contradicts(*input->declared, Fact::of(*input->default_value)))
        report("The input '{}' is stated to be {}, but its initializer is {}", input->name, *input->declared,
               Fact::of(*input->default_value));
    }
    for (Node& node : graph.nodes()) infer(node);
    for (const Wire& wire : graph.wires()) {
      if (!wire.is_graph_output() && !wire.is_graph_input()) compare(wire.name, wire.declared, wire);
    }
    for (const GraphOutput& output : graph.outputs()) compare(output.name, output.declared, *output.wire);
  }

 private:
  template <class... Args>
  void report(std::string_view pattern, const Args&... args) {
    std::string fault = format_text(pattern, args...);
    if (seen_.insert(fault).second) findings_.faults.push_back(std::move(fault));
  }

  bool attempt(void (*step)(Node&), Node& node) {
    try {
      step(node);
      return true;
    } catch (const Error& error) {
      report("{}", error.what());
      return false;
    }
  }

  void infer(Node& node) {
    bool is_sound = false;
    std::string problem;
    const auto is_unknown = [](const Wire* wire) { return wire && wire->fact.is_blank(); };
    bool has_sound_types = false;
    try {
      check_types(node);
      has_sound_types = true;
      if (!node.is_sealed) infer_node(node);
      is_sound = !node.is_sealed;
    } catch (const Error& error) {
      if (!has_sound_types || std::ranges::none_of(node.inputs(), is_unknown)) problem = error.what();
    }
    const size_t earlier_faults = findings_.faults.size();
    if (!node.is_sealed) infer_subgraphs(node);
    // A fault inside a subgraph comes back as one of its node.
    if (!problem.empty() && findings_.faults.size() == earlier_faults) report("{}", problem);
    if (is_sound) return check_letter(node);
    for (Wire* wire : node.outputs()) {
      if (wire) wire->fact = wire->declared.value_or(Fact{});
    }
  }

  /// What Sardonyx would run, though the standard forbids it.
  void check_letter(const Node& node) {
    try {
      check_version(node);
    } catch (const Error& error) {
      report("{}", describe_failure(to_string(node), input_facts(node), error.what()));
    }
    for (const Graph* subgraph : node.subgraphs()) {
      for (const Wire* outer : std::span(subgraph->inputs()).last(node.capture_count)) {
        if (outer->is_graph_output())
          report("In {}: a subgraph gives the outer value '{}' as its output, with no node between", node,
                 outer->name);
      }
    }
  }

  void infer_subgraphs(const Node& node) {
    const std::vector<Graph*> subgraphs = node.subgraphs();
    // Exporters guard with If what is invalid for some shapes.
    const If* choice = node.as<If>();
    if (const std::optional<double> condition = choice ? scalar_value(node.input(0)) : std::nullopt)
      return infer(*subgraphs[*condition != 0 ? choice->then_branch : choice->else_branch]);
    for (Graph* subgraph : subgraphs) infer(*subgraph);
  }

  void compare(const std::string& name, const std::optional<Fact>& declared, const Wire& wire) {
    if (!declared || !contradicts(*declared, wire.fact)) return;
    if (wire.producer()) {
      report("In {}: '{}' is stated to be {}, but is {}", *wire.producer(), name, *declared, wire.fact);
    } else {
      report("'{}' is stated to be {}, but is {}", name, *declared, wire.fact);
    }
  }

  Findings& findings_;
  std::unordered_set<std::string> seen_;
};

}  // namespace

void check_graph(Graph& graph, Findings& findings) {
  Checker checker(findings);
  checker.bind(graph);
  checker.infer(graph);
}

}  // namespace sardonyx
