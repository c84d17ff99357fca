#include "passes/precision/lower.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "ops/core/builder.h"
#include "ops/core/inference.h"
#include "passes/precision/choice.h"
#include "passes/precision/constants.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

void bypass_idle_casts(Graph& graph, DType dtype) {
  for (const Node& node : graph.nodes()) {
    if (!node.is("Cast") || node.output()->is_graph_output()) continue;
    if (node.input(0)->fact.dtype == dtype && node.output()->fact.dtype == dtype)
      graph.replace_uses(node.output(), node.input(0));
  }
}

void set_dtype(Wire& wire, DType dtype) {
  wire.fact.dtype = dtype;
  if (wire.declared) wire.declared->dtype = dtype;
}

void change_attribute(Node& node, std::string_view name, Attribute::Content content) {
  set_attribute(node.attributes, name, std::move(content));
  bind_node(node);
}

/// Follows each lowered result with a Cast back to float32, which all its readers read at first. Lowered
/// readers then look behind that Cast, and it goes if nothing else is left.
class Rewriter {
 public:
  Rewriter(Graph& graph, DType target, std::unordered_set<const Node*> lowered)
      : graph_(graph), target_(target), lowered_(std::move(lowered)) {}

  void rewrite() {
    std::vector<Node*> nodes;
    for (Node& node : graph_.nodes()) nodes.push_back(&node);
    for (size_t i = 0; i < nodes.size(); ++i) {
      Node& node = *nodes[i];
      Node* next = i + 1 < nodes.size() ? nodes[i + 1] : nullptr;
      if (lowered_.contains(&node)) {
        lower_inputs(node);
        if (node.is("ConstantOfShape")) change_attribute(node, "value", saturated(fill_value(node), target_));
        lower_outputs(node, next);
      } else if (reads_any_precision(node)) {
        look_behind_casts(node);
        if (!casts_for_lowered_nodes(node)) continue;
        change_attribute(node, "to", static_cast<int64_t>(target_));
        lower_outputs(node, next);
      }
    }
  }

 private:
  void lower_inputs(Node& node) {
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!is_lowered_input(node, i)) continue;
      Wire* wire = node.input(i);
      Wire*& twin = twins_[wire];
      if (!twin) twin = wire->constant() ? convert_weight(*wire) : cast_down(wire, node);
      graph_.set_input(node, i, twin);
    }
  }

  Wire* convert_weight(const Wire& weight) {
    Wire* twin = graph_.add_constant(saturated(*weight.constant(), target_), weight.name);
    twin->extra_tensor_fields = weight.extra_tensor_fields;
    return twin;
  }

  Wire* cast_down(Wire* wire, Node& reader) {
    const Node* producer = wire->producer();
    if (producer && producer->is("Cast") && producer->input(0)->fact.dtype == target_)
      return producer->input(0);
    Wire* twin = Builder(graph_, &reader).cast(wire, target_);
    twin->name = name_with_type(wire->name, target_);
    return twin;
  }

  void lower_outputs(const Node& node, Node* next) {
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (!is_lowered_output(node, i)) continue;
      Wire* result = node.output(i);
      set_dtype(*result, target_);
      Wire* restored = Builder(graph_, next).cast(result, DType::kFloat32);
      graph_.replace_uses(result, restored);
      graph_.set_input(*restored->producer(), 0, result);
      restored->name = restored->is_graph_output()
                           ? std::exchange(result->name, name_with_type(result->name, target_))
                           : name_with_type(result->name, DType::kFloat32);
      twins_[restored] = result;
      restored_.insert(restored);
    }
  }

  void look_behind_casts(Node& node) {
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (restored_.contains(node.input(i))) graph_.set_input(node, i, twins_.at(node.input(i)));
    }
  }

  /// Whether this is a Cast to float32 whose result would only be cast again.
  bool casts_for_lowered_nodes(const Node& node) const {
    const Wire* result = node.output();
    if (!node.is("Cast") || !is_lowered_output(node, 0) || result->constant() || result->is_graph_output())
      return false;
    const auto is_lowered = [&](const Use& use) {
      return lowered_.contains(use.node) && is_lowered_input(*use.node, use.input);
    };
    const auto needs_no_values = [](const Use& use) {
      return reads_any_precision(*use.node) && !use.node->is("Cast");
    };
    return std::ranges::any_of(result->uses(), is_lowered) &&
           std::ranges::all_of(result->uses(),
                               [&](const Use& use) { return is_lowered(use) || needs_no_values(use); });
  }

  static std::string name_with_type(const std::string& name, DType dtype) {
    return name.empty() ? name : format_text("{}_{}", name, dtype);
  }

  Graph& graph_;
  DType target_;
  std::unordered_set<const Node*> lowered_;
  /// The same values in the target type, for float32 wires.
  std::unordered_map<const Wire*, Wire*> twins_;
  /// The float32 wires that were made from their twins.
  std::unordered_set<const Wire*> restored_;
};

}  // namespace

void lower_precision(Graph& graph, DType target, FunctionRef<bool(const Node&)> may_lower, Masks masks) {
  if (target != DType::kFloat16 && target != DType::kBFloat16)
    fail(ErrorCode::kInvalidArgument, "Precision can be lowered to float16 or bfloat16, but not to {}.",
         target);
  bypass_idle_casts(graph, DType::kFloat32);
  graph.remove_unused();
  Rewriter(graph, target, choose_lowered_nodes(graph, target, may_lower, masks)).rewrite();
  bypass_idle_casts(graph, target);
  graph.remove_unused();
}

}  // namespace sardonyx
