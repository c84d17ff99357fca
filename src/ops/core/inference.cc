#include "ops/core/inference.h"

#include <algorithm>
#include <map>

#include "ops/core/folding.h"
#include "ops/core/registry.h"
#include "ops/core/signature.h"

namespace sardonyx {
namespace {

struct Gap {
  size_t count = 0;
  std::string example;
  bool is_custom = false;
};

void find_gaps(const Graph& graph, std::map<std::string, Gap>& gaps) {
  for (const Node& node : graph.nodes()) {
    for (const Graph* subgraph : node.subgraphs()) find_gaps(*subgraph, gaps);
    const int first = first_opset(node.domain, node.op_type).value_or(0);
    const bool is_known = find_op(node.domain, node.op_type) != nullptr && node.domain != kInternalDomain;
    if (node.op || (is_known && node.opset >= first)) continue;
    std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
    if (node.opset < first)
      name += format_text(" at opset {}, since it begins at opset {}", node.opset, first);
    Gap& gap = gaps[name];
    if (gap.count++ == 0) gap.example = node.label();
    gap.is_custom = !newest_opset(node.domain);
  }
}

void bind_all(Graph& graph, bool is_subgraph = false) {
  for (Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) bind_all(*subgraph, true);
    if (!node.op) bind_node(node);
    // Inference forgives faults in a subgraph, but rules rely on a node's number of inputs.
    if (is_subgraph) check_types(node);
  }
}

[[noreturn]] void fail_in(const Node& node, std::span<const Fact* const> inputs, const Error& error) {
  const bool is_gap = error.code() == ErrorCode::kNotImplemented;
  throw Error(is_gap ? error.code() : ErrorCode::kInvalidGraph,
              describe_failure(to_string(node), inputs, error.what()));
}

/// The type that the file states, without its shape.
Fact declared_type(const std::optional<Fact>& declared) { return declared ? either(*declared, {}) : Fact{}; }

size_t inner_node_count(const Node& node) {
  size_t count = 0;
  for (const Graph* subgraph : node.subgraphs()) {
    for (const Node& inner : subgraph->nodes()) count += 1 + inner_node_count(inner);
  }
  return count;
}

/// A loop's body is inferred again until its shapes settle, so the work can double with each nested loop.
/// This bounds it for the outermost node.
class InferenceBudget {
 public:
  explicit InferenceBudget(const Node& node) {
    constexpr int64_t kFreeVisits = 1 << 15;
    constexpr int64_t kVisitsPerNode = 256;
    if (depth_++ == 0)
      visits_left_ = kFreeVisits + kVisitsPerNode * static_cast<int64_t>(inner_node_count(node));
  }
  InferenceBudget(const InferenceBudget&) = delete;
  InferenceBudget& operator=(const InferenceBudget&) = delete;
  ~InferenceBudget() { --depth_; }

  static void spend(int64_t visits) {
    require((visits_left_ -= visits) >= 0, "its loops are nested too deeply for their shapes to be inferred");
  }

 private:
  static inline thread_local int depth_ = 0;
  static inline thread_local int64_t visits_left_ = 0;
};

class NodeSubgraphs final : public SubgraphInference {
 public:
  explicit NodeSubgraphs(const Node& node) : graphs_(node.subgraphs()), budget_(node) {}

  std::vector<Fact> infer(size_t subgraph, std::vector<Fact> inputs) override {
    Graph& graph = *graphs_.at(subgraph);
    require(inputs.size() == graph.inputs().size(), "the subgraph '{}' takes {} values, but is given {}",
            graph.name, graph.inputs().size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      Wire& wire = *graph.inputs()[i];
      wire.fact = inputs[i].is_blank() ? declared_type(wire.declared) : std::move(inputs[i]);
    }
    InferenceBudget::spend(1);
    for (Node& node : graph.nodes()) {
      infer_leniently(node);
      InferenceBudget::spend(1);
    }
    std::vector<Fact> outputs;
    for (const GraphOutput& output : graph.outputs()) {
      outputs.push_back(output.wire->fact.is_blank() ? declared_type(output.declared) : output.wire->fact);
    }
    return outputs;
  }

 private:
  /// A branch may be invalid for the very shapes that keep it from being taken, so its faults wait for a run.
  static void infer_leniently(Node& node) {
    try {
      infer_node(node);
    } catch (const Error&) {
      check_types(node);
      assume_declared_types(node);
    }
  }

  std::vector<Graph*> graphs_;
  InferenceBudget budget_;
};

void compute_small_constants(const Node& node, std::vector<Fact>& outputs) {
  const auto is_small = [](const Fact& fact) {
    return fact.is_sized() && !fact.constant && element_count(to_shape(*fact.shape)) <= Fact::kMaxElements;
  };
  const auto is_constant = [](const Wire* wire) { return !wire || wire->constant(); };
  if (!std::ranges::all_of(node.inputs(), is_constant) || !std::ranges::all_of(outputs, is_small) ||
      !is_pure(node))
    return;
  if (const auto values = fold_node(node, outputs))
    std::ranges::transform(*values, outputs.begin(), Fact::of);
}

}  // namespace

void bind_node(Node& node) {
  try {
    const OpFactory factory = find_op(node.domain, node.op_type);
    if (!factory) fail(ErrorCode::kNotImplemented, "the operator is not supported");
    AttributeReader attributes(node);
    node.op = factory(attributes);
    attributes.check_all_read();
  } catch (const Error& error) {
    fail_in(node, {}, error);
  }
}

void bind_file_node(Node& node) {
  const int first = first_opset(node.domain, node.op_type).value_or(0);
  if (node.domain == kInternalDomain || !find_op(node.domain, node.op_type))
    fail(ErrorCode::kNotImplemented, "In {}: the operator is not known", node);
  if (node.opset < first)
    fail(ErrorCode::kInvalidGraph, "In {}: the operator begins at opset {}, not {}", node, first, node.opset);
  bind_node(node);
  check_types(node);
}

void bind_graph(Graph& graph) {
  std::map<std::string, Gap> gaps;
  find_gaps(graph, gaps);
  if (gaps.empty()) return bind_all(graph);
  std::string list;
  bool all_custom = true;
  for (const auto& [name, gap] : gaps) {
    list += gap.count == 1 ? format_text("\n  {} (node '{}')", name, gap.example)
                           : format_text("\n  {} ({} nodes, such as '{}')", name, gap.count, gap.example);
    all_custom &= gap.is_custom;
  }
  // The error codes are those that ONNX Runtime gives in the two cases.
  fail(all_custom ? ErrorCode::kFail : ErrorCode::kInvalidGraph,
       "The model uses operators that are not supported:{}", list);
}

void check_types(const Node& node) {
  try {
    check_signature(node);
  } catch (const Error& error) {
    fail_in(node, input_facts(node), error);
  }
}

void infer_node(Node& node) {
  const std::vector<const Fact*> inputs = input_facts(node);
  try {
    check_signature(node);
    NodeSubgraphs subgraphs(node);
    std::vector<Fact> outputs = infer_outputs(*node.op, inputs, node.outputs().size(), &subgraphs);
    compute_small_constants(node, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (Wire* wire = node.output(i))
        wire->fact = outputs[i].is_blank() ? declared_type(wire->declared) : std::move(outputs[i]);
    }
  } catch (const Error& error) {
    fail_in(node, inputs, error);
  }
}

void infer_graph(Graph& graph) {
  const FoldingBudget budget(graph);
  for (Node& node : graph.nodes()) infer_node(node);
}

void assume_declared_types(const Node& node) {
  for (Wire* wire : node.outputs()) {
    if (wire) wire->fact = declared_type(wire->declared);
  }
}

bool is_pure(const Node& node) { return node.op->is_deterministic() && node.subgraphs().empty(); }

std::vector<Value> evaluate_node(const Node& node) {
  std::vector<Value> values(node.inputs().size());
  std::vector<const Value*> inputs(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (node.input(i)) inputs[i] = &(values[i] = node.input(i)->fact.constant.value());
  }
  return evaluate(*node.op, inputs, node.outputs().size());
}

std::vector<const Fact*> input_facts(const Node& node) {
  std::vector<const Fact*> facts;
  facts.reserve(node.inputs().size());
  for (const Wire* wire : node.inputs()) facts.push_back(wire ? &wire->fact : nullptr);
  return facts;
}

std::string describe_failure(const std::string& node, std::span<const Fact* const> inputs,
                             std::string_view problem) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> shown;
  for (const Fact* fact : inputs.first(std::min(inputs.size(), kMostShown)))
    shown.push_back(fact ? to_string(*fact) : "none");
  if (inputs.size() > kMostShown) shown.emplace_back("...");
  return format_text("In {}{}{}: {}", node, shown.empty() ? "" : " with inputs ", join(shown, ", "), problem);
}

}  // namespace sardonyx
