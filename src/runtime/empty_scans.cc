#include "runtime/empty_scans.h"

#include <algorithm>
#include <unordered_map>

#include "ops/control/iteration.h"

namespace sardonyx {
namespace {

/// Adds the rank and the lengths that `fact` lacks and `other` has.
Fact completed(Fact fact, const std::optional<Fact>& other) {
  if (!other || !other->shape || !fact.is_tensor() || !other->is_tensor()) return fact;
  if (!fact.shape) fact.shape = other->shape;
  if (fact.shape->size() != other->shape->size()) return fact;
  for (size_t axis = 0; axis < fact.shape->size(); ++axis) {
    if ((*other->shape)[axis].is_known() && !(*fact.shape)[axis].is_known())
      (*fact.shape)[axis] = (*other->shape)[axis];
  }
  return fact;
}

/// Infers a loop's body again, leaving the graph as it is. Like ONNX Runtime, it believes the shapes that the
/// file states: no run will contradict them, since the body does not run.
class StatedInference final : public SubgraphInference {
 public:
  explicit StatedInference(const Graph& body) : body_(body) {}

  std::vector<Fact> infer(size_t /*subgraph*/, std::vector<Fact> inputs) override {
    facts_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) note(body_.inputs().at(i), std::move(inputs[i]));
    for (const Node& node : body_.nodes()) infer_node(node);
    std::vector<Fact> outputs;
    for (const GraphOutput& output : body_.outputs()) outputs.push_back(*fact_of(output.wire));
    return outputs;
  }

 private:
  void note(const Wire* wire, Fact fact) {
    if (wire) facts_[wire] = completed(completed(std::move(fact), wire->fact), wire->declared);
  }

  const Fact* fact_of(const Wire* wire) const {
    if (!wire) return nullptr;
    const auto found = facts_.find(wire);
    return found == facts_.end() || found->second.is_blank() ? &wire->fact : &found->second;
  }

  void infer_node(const Node& node) {
    std::vector<const Fact*> inputs;
    for (const Wire* wire : node.inputs()) inputs.push_back(fact_of(wire));
    try {
      std::vector<Fact> outputs = infer_outputs(*node.op, inputs, node.outputs().size());
      for (size_t i = 0; i < outputs.size(); ++i) note(node.output(i), std::move(outputs[i]));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a body that does not run may be invalid.
    }
  }

  const Graph& body_;
  std::unordered_map<const Wire*, Fact> facts_;
};

/// Infers the node from the ranks of its inputs. Their lengths are left out, as ONNX Runtime does not see
/// them.
std::vector<Fact> infer_from_ranks(const ScheduledNode& node, std::span<const Value* const> inputs) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const Wire& wire = *node.node->input(i);
    facts[i] = wire.fact;
    if (inputs[i]->is_tensor() && facts[i].is_tensor() && !facts[i].shape) {
      const Tensor& tensor = inputs[i]->tensor();
      facts[i] = completed(Fact::tensor(tensor.dtype(), unknown_dims(tensor.rank())), wire.declared);
    }
    pointers[i] = &facts[i];
  }
  StatedInference body(node.subprograms.front()->graph());
  try {
    return infer_outputs(*node.node->op, pointers, node.outputs.size(), &body);
  } catch (const Error&) {
    return std::vector<Fact>(node.outputs.size());
  }
}

/// Whether more than the number of iterations is unknown.
bool has_open_items(const Fact& fact) {
  return !fact.shape || std::ranges::count(*fact.shape, false, &Dim::is_known) > 1;
}

}  // namespace

void supply_empty_scan_outputs(const ScheduledNode& node, std::span<const Value* const> inputs,
                               std::span<Value* const> outputs) {
  std::vector<Fact> inferred;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i] || !outputs[i]->is_none()) continue;
    Fact fact = node.node->output(i)->fact;
    const auto* loop = node.node->as<IteratingOp>();
    if (!loop || !fact.is_tensor() || fact.is_blank()) continue;
    if (has_open_items(fact)) {
      if (inferred.empty()) inferred = infer_from_ranks(node, inputs);
      fact = completed(std::move(fact), inferred[i]);
    }
    *outputs[i] = loop->empty_output(i, fact);
  }
}

}  // namespace sardonyx
