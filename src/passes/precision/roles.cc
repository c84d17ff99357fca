#include "passes/precision/roles.h"

#include <algorithm>

#include "base/dtype.h"
#include "ops/core/registry.h"
#include "ops/core/signature.h"

namespace sardonyx {
namespace {

using enum PrecisionRole;

// Before this, Cast named its target in a string.
constexpr int kFirstOpsetOfNumberedCast = 6;

bool is_float32(const Wire* wire) {
  return wire && wire->fact.is_tensor() && wire->fact.dtype == DType::kFloat32;
}

bool accumulates(const Node& scatter) {
  const Attribute* reduction = find_attribute(scatter.attributes, "reduction");
  const std::string* kind = reduction ? std::get_if<std::string>(&reduction->content) : nullptr;
  return kind && (*kind == "add" || *kind == "mul");
}

}  // namespace

PrecisionRole operator_role(const Node& node) { return traits_of(node).role; }

PrecisionRole precision_role(const Node& node) {
  const PrecisionRole role = operator_role(node);
  // A square is a Pow by another name.
  if (node.is("Mul") && node.input(0) == node.input(1)) return kWidening;
  if (role == kMovement && accumulates(node)) return kWidening;
  if (node.is("BatchNormalization") && node.outputs().size() > 1) return kKept;
  if (node.is("CastLike") && !std::ranges::all_of(node.inputs(), is_float32)) return kKept;
  // Float scales or a float mask do not make a node with other data a float32 node.
  const bool has_float32_data = is_float32(role == kComparison ? node.input(0) : node.output(0));
  return has_float32_data ? role : kKept;
}

bool gains_by_raising(const Node& node) {
  const OpTraits& traits = traits_of(node);
  return traits.is_raised.value_or(traits.role != kKept && traits.role != kMovement &&
                                   traits.role != kComparison);
}

bool is_lowered_input(const Node& node, size_t index) {
  return is_float32(node.input(index)) && (index == 0 || !traits_of(node).lowers_only_first_input);
}

bool is_lowered_output(const Node& node, size_t index) {
  return is_float32(node.output(index)) && (index == 0 || !traits_of(node).lowers_only_first_output);
}

bool needs_exact_input(const Node& node, size_t index) {
  if (node.is("Cast") || node.is("CastLike")) return index == 0 && is_integer(node.output()->fact.dtype);
  const InputSet exact = traits_of(node).exact_inputs;
  return exact == InputSet::kAll || (exact == InputSet::kAllButFirst && index > 0);
}

bool reads_any_precision(const Node& node) { return traits_of(node).reads_any_precision; }

bool standard_allows(const Node& node, DType target) {
  if (node.opset < kFirstOpsetOfNumberedCast || !standard_gives("Cast", node.opset, target)) return false;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (is_lowered_input(node, i) && !standard_takes(node.op_type, node.opset, i, target)) return false;
  }
  return !is_lowered_output(node, 0) || standard_gives(node.op_type, node.opset, target);
}

}  // namespace sardonyx
