#include "optimizer/constants.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/packing.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

/// Zero while it is not known.
int64_t stored_size(const Fact& fact) {
  if (!fact.is_sized()) return 0;
  if (fact.dtype != DType::kString)
    return static_cast<int64_t>(packed_size(fact.dtype, element_count(to_shape(*fact.shape))));
  if (!fact.constant) return element_count(to_shape(*fact.shape));
  int64_t size = 0;
  for (const std::string& text : fact.constant->values<std::string>()) size += 2 + std::ssize(text);
  return size;
}

int64_t stored_size(const Wires& wires) {
  int64_t size = 0;
  for (const Wire* wire : wires) size += wire ? stored_size(wire->fact) : 0;
  return size;
}

/// The size of the stored tensors that nothing but this node reads.
int64_t freed_size(const Node& node) {
  int64_t size = 0;
  for (const Wire* wire : std::unordered_set(node.inputs().begin(), node.inputs().end())) {
    const auto is_by_node = [&](const Use& use) { return use.node == &node; };
    if (wire && wire->constant() && (!wire->producer() || wire->producer()->is("Constant")) &&
        !wire->is_graph_output() && !wire->is_read_elsewhere && std::ranges::all_of(wire->uses(), is_by_node))
      size += stored_size(wire->fact);
  }
  return size;
}

Wires fold(const Node& node, Builder& builder) {
  static const Rule& rule = registered_rule("fold_constants");
  return rule.apply(node, builder).results;
}

Wires fold_lengths(const Node& node, Builder& builder) {
  const bool reads_lengths = node.is("Shape") || produced_by(node.input(0), "Shape");
  return reads_lengths && node.output()->constant() ? fold(node, builder) : Wires{};
}

const RuleRegistration kRegistration{Stage::kOnRequest,
                                     {{"fold_lengths", {"Gather", "Shape", "Slice"}, fold_lengths}}};

}  // namespace

Rule folding_within(int64_t& budget) {
  const auto apply = [&budget](const Node& node, Builder& builder) -> Wires {
    if (node.is("Constant")) return fold(node, builder);
    // Runtimes look for this node to run the next one on integers.
    if (node.op_type == "DequantizeLinear") return {};
    const auto is_constant = [](const Wire* wire) { return !wire || wire->constant(); };
    if (!std::ranges::all_of(node.inputs(), is_constant) && !std::ranges::all_of(node.outputs(), is_constant))
      return {};
    const int64_t freed = freed_size(node);
    if (stored_size(node.outputs()) - freed > budget) return {};
    // Some sizes show only in the results.
    Wires results = fold(node, builder);
    const int64_t growth = stored_size(results) - freed;
    if (results.empty() || growth > budget) return {};
    budget -= growth;
    return results;
  };
  return {"fold_within_budget", {}, apply};
}

}  // namespace sardonyx
