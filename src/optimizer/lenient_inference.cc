#include "optimizer/lenient_inference.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/control/subgraph.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/nn/pool.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

class Unknown final : public Op {
 public:
  void infer(ShapeContext& context) const override { forget_outputs(context); }
  void compute(KernelContext& /*context*/) const override { fail("the operator is not known"); }
  bool is_deterministic() const override { return false; }
};

/// An operator of whose outputs only the types are told.
class TypesOnly final : public Op {
 public:
  explicit TypesOnly(std::shared_ptr<const Op> op) : op_(std::move(op)) {}

  void infer(ShapeContext& context) const override {
    std::vector<const Fact*> inputs(context.input_count());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = context.has_input(i) ? &context.input(i) : nullptr;
    const std::vector<Fact> outputs = infer_outputs(*op_, inputs, context.output_count());
    for (size_t i = 0; i < outputs.size(); ++i) context.set_output(i, either(outputs[i], {}));
  }
  void compute(KernelContext& context) const override { op_->compute(context); }
  bool is_deterministic() const override { return false; }

 private:
  std::shared_ptr<const Op> op_;
};

void attempt(void (*step)(Node&), Node& node, std::vector<std::string>& problems) {
  try {
    step(node);
  } catch (const Error& error) {
    if (node.domain.empty()) problems.emplace_back(error.what());
    seal(node);
  }
}

/// What holds whatever the subgraph is given, since not every operator infers its own.
void infer_alone(Graph& subgraph) {
  for (Node& node : subgraph.nodes()) {
    try {
      infer_node(node);
    } catch (const Error&) {
      assume_declared_types(node);
    }
  }
}

void bind(Graph& graph, std::vector<std::string>& problems) {
  for (Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) {
      bind(*subgraph, problems);
      infer_alone(*subgraph);
    }
    attempt(bind_file_node, node, problems);
    // Before opset 7, this lines the operands up in a way that no rule expects.
    if (find_attribute(node.attributes, "axis") && find_attribute(node.attributes, "broadcast"))
      node.is_sealed = true;
  }
}

bool has_elements(const Wire* wire, bool (*is_such)(int64_t)) {
  return wire && wire->constant() && is_integer(wire->fact.dtype) &&
         std::ranges::any_of(to_ints(*wire->constant()), is_such);
}

/// The onnx package infers another rank or length for these than they get in a run. Its checker and ONNX
/// Runtime's loader would refuse a file into which the true shape was built.
bool is_disputed(const Node& node) {
  if (node.is("Squeeze")) return node.input(1) && node.input(1)->fact.shape == Dims{0};
  if (node.is("NonZero")) return node.input(0)->fact.shape == Dims{};
  if (node.is("SplitToSequence")) return node.input(1) && attribute_or<int64_t>(node, "keepdims", 1) == 0;
  if (node.is("Slice")) {
    return has_elements(node.input(4), [](int64_t step) { return step < 0; }) &&
           has_elements(node.input(2), [](int64_t end) { return end >= INT32_MAX; });
  }
  // Here it is ONNX Runtime that gives another length.
  const auto* pool = node.as<Pool>();
  return pool && pool->window.pads_same() &&
         std::ranges::any_of(pool->window.dilations, [](int64_t dilation) { return dilation != 1; });
}

bool seal_disputed(Graph& graph) {
  bool has_any = false;
  for (Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) has_any |= seal_disputed(*subgraph);
    if (!is_disputed(node)) continue;
    node.op = share(new TypesOnly(node.op));
    node.is_sealed = true;
    has_any = true;
  }
  return has_any;
}

}  // namespace

void seal(Node& node) {
  node.op = share(new Unknown);
  node.is_sealed = true;
  assume_declared_types(node);
}

std::vector<std::string> analyse_leniently(Graph& graph) {
  std::vector<std::string> problems;
  bind(graph, problems);
  do {
    for (Node& node : graph.nodes()) {
      if (!node.as<Unknown>()) attempt(infer_node, node, problems);
    }
  } while (seal_disputed(graph));
  return problems;
}

}  // namespace sardonyx
