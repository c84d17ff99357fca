// Rules that expand formulas, fold constants and remove nodes that do nothing.

#include <algorithm>

#include "base/convert.h"
#include "ops/control/if.h"
#include "ops/core/composite.h"
#include "ops/core/folding.h"
#include "ops/core/formula.h"
#include "ops/core/inference.h"
#include "ops/shape/transpose.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

// Some files make their weights from a shape and one value. Anything larger than this is left to a run.
constexpr int64_t kMostFoldedElements = int64_t{1} << 28;

Wires expand_formula(const Node& node, Builder& builder) {
  const auto* composite = node.as<CompositeOp>();
  if (!composite) return {};
  Wires results = composite->expand(builder, {node.inputs(), node.outputs().size()});
  results.resize(node.outputs().size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i] && node.output(i) && !node.output(i)->is_unused()) return {};
  }
  return results;
}

Wires fold_constants(const Node& node, Builder& builder) {
  const auto is_constant = [](const Wire* wire) { return !wire || wire->constant(); };
  const auto is_modest = [](const Wire* wire) {
    return !wire ||
           (wire->fact.is_tensor() &&
            (!wire->fact.is_sized() || element_count(to_shape(*wire->fact.shape)) <= kMostFoldedElements));
  };
  Wires results;
  if (std::ranges::all_of(node.outputs(), is_constant)) {
    for (const Wire* wire : node.outputs())
      results.push_back(wire ? builder.constant(*wire->constant()) : nullptr);
    return results;
  }
  if (!std::ranges::all_of(node.inputs(), is_constant) || !is_pure(node) ||
      !std::ranges::all_of(node.outputs(), is_modest))
    return {};
  if (node.op->is_view())
    return {builder.constant(node.input(0)->constant()->reshaped(to_shape(shape_of(node.output()))))};
  std::vector<Fact> outputs;
  for (const Wire* wire : node.outputs()) outputs.push_back(wire ? wire->fact : Fact{});
  const std::optional<std::vector<Value>> values = fold_node(node, outputs);
  if (!values) return {};
  for (const Value& value : *values) results.push_back(builder.constant(value.tensor()));
  return results;
}

bool keeps_shape(const Node& node) {
  return node.output() && shape_of(node.input(0)) == shape_of(node.output());
}

Wires drop_if(bool does_nothing, const Node& node) { return does_nothing ? Wires{node.input(0)} : Wires{}; }

Wires drop_identity(const Node& node, Builder& builder) {
  // A file has no other way to give one value two names.
  const bool renames = node.output()->is_graph_output() &&
                       (node.input(0)->is_graph_input() || node.input(0)->is_graph_output());
  return drop_if(!(renames && builder.is_for_file()), node);
}

Wires drop_same_shape(const Node& node, Builder& /*builder*/) {
  return drop_if(node.outputs().size() == 1 && keeps_shape(node), node);
}

Wires drop_lone_concat(const Node& node, Builder& /*builder*/) {
  return drop_if(node.inputs().size() == 1, node);
}

Wires drop_same_type(const Node& node, Builder& /*builder*/) {
  // Casting an 8-bit float to its own type may saturate its infinities.
  const DType dtype = node.input(0)->fact.dtype;
  return drop_if(
      dtype == node.output()->fact.dtype && dtype != DType::kUndefined && dtype != DType::kFloat8E5M2, node);
}

Wires drop_whole_slice(const Node& node, Builder& /*builder*/) {
  const Wire* steps = node.input(4);
  const auto is_one = [](int64_t step) { return step == 1; };
  const bool is_in_order =
      !steps || (steps->constant() && std::ranges::all_of(to_ints(*steps->constant()), is_one));
  return drop_if(is_in_order && keeps_shape(node), node);
}

Wires drop_empty_pad(const Node& node, Builder& /*builder*/) {
  return drop_if(std::ranges::all_of(padding_of(node).widths, [](int64_t width) { return width == 0; }),
                 node);
}

Wires drop_unit_factor(const Node& node, Builder& /*builder*/) {
  for (size_t kept = 0; kept < (node.is("Mul") ? 2 : 1); ++kept) {
    const Wire* factor = node.input(1 - kept);
    if (scalar_value(factor) == 1.0 && rank_of(factor) <= rank_of(node.input(kept)))
      return {node.input(kept)};
  }
  return {};
}

Ints perm_of(const Node& transpose) {
  const size_t stated = attribute_or(transpose, "perm", Ints{}).size();
  return transpose.as<Transpose>()->perm(stated > 0 ? stated : rank_of(transpose.input(0)));
}

Wires drop_idle_transpose(const Node& node, Builder& /*builder*/) {
  return drop_if(std::ranges::is_sorted(perm_of(node)), node);
}

Wires merge_transposes(const Node& node, Builder& builder) {
  const Node* earlier = produced_by(node.input(0), "Transpose");
  if (!earlier) return {};
  const Ints perm = perm_of(node);
  const Ints merged = permuted(earlier->as<Transpose>()->perm(perm.size()), perm);
  return {std::ranges::is_sorted(merged) ? earlier->input(0) : builder.transpose(earlier->input(0), merged)};
}

Wires inline_taken_branch(const Node& node, Builder& builder) {
  const std::optional<double> condition = scalar_value(node.input(0));
  if (!condition) return {};
  const If& choice = *node.as<If>();
  const Graph& branch = *node.subgraphs()[*condition != 0 ? choice.then_branch : choice.else_branch];
  const Wires results =
      formula::inline_graph(builder, branch, {node.inputs().begin() + 1, node.inputs().end()});
  return results.size() == node.outputs().size() ? results : Wires{};
}

const RuleRegistration kLowering{Stage::kLower, {{"expand_formula", {}, expand_formula}}};

const RuleRegistration kSimplifying{
    Stage::kSimplify,
    {
        {"drop_empty_pad", {"Pad"}, drop_empty_pad},
        {"drop_identity", {"Identity"}, drop_identity},
        {"drop_idle_transpose", {"Transpose"}, drop_idle_transpose},
        {"drop_lone_concat", {"Concat"}, drop_lone_concat},
        {"drop_same_shape",
         {"Reshape", "Flatten", "Squeeze", "Regroup", "Expand", "Tile", "Split"},
         drop_same_shape},
        {"drop_same_type", {"Cast"}, drop_same_type},
        {"drop_unit_factor", {"Mul", "Div"}, drop_unit_factor},
        {"drop_whole_slice", {"Slice"}, drop_whole_slice},
        {"fold_constants", {}, fold_constants},
        {"inline_taken_branch", {"If"}, inline_taken_branch},
        {"merge_transposes", {"Transpose"}, merge_transposes},
    }};

}  // namespace
}  // namespace sardonyx
