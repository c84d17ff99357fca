// Rules that remove a node whose work shows in no result.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/dtype.h"
#include "ops/reduce/softmax.h"
#include "optimizer/signed_zeros.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"

namespace sardonyx {
namespace {

Wires forward_if(bool does_nothing, const Node& node) {
  const auto is_read = [](const Wire* wire) { return wire && !wire->is_unused(); };
  if (!does_nothing || std::any_of(node.outputs().begin() + 1, node.outputs().end(), is_read)) return {};
  return {node.input(0)};
}

Wires drop_dropout_of_nothing(const Node& node, Builder& /*builder*/) {
  const std::optional<double> ratio =
      node.input(1) ? scalar_value(node.input(1)) : attribute_or(node, "ratio", 0.5F);
  return forward_if(ratio == 0.0, node);
}

Wires drop_inference_dropout(const Node& node, Builder& /*builder*/) {
  return forward_if(node.op->is_deterministic() || scalar_value(node.input(2)) == 0.0, node);
}

Wires drop_lone_split(const Node& node, Builder& /*builder*/) {
  return forward_if(node.outputs().size() == 1, node);
}

Wires drop_repeated_function(const Node& node, Builder& /*builder*/) {
  return forward_if(produced_by(node.input(0), node.op_type) != nullptr, node);
}

bool is_filled_with(const Wire* wire, double value) {
  const Tensor* tensor = wire->constant();
  if (!tensor || tensor->dtype() == DType::kString || is_complex(tensor->dtype())) return false;
  return std::ranges::all_of(to_doubles(*tensor), [&](double element) { return element == value; });
}

/// Adding 0, or subtracting -0, turns -0 into 0.
bool clears_sign_of_zero(const Node& node, const Wire* zeros) {
  if ((!node.is("Add") && !node.is("Sub")) || !is_float(zeros->fact.dtype)) return false;
  return std::ranges::any_of(to_doubles(*zeros->constant()),
                             [&](double zero) { return std::signbit(zero) == node.is("Sub"); });
}

Wires drop_unit_operand(const Node& node, Builder& /*builder*/) {
  const double unit = node.is("Add") || node.is("Sub") || node.is("Or") ? 0 : 1;
  const bool commutes = !node.is("Sub") && !node.is("Div") && !node.is("Pow");
  for (size_t kept = 0; kept < (commutes ? 2 : 1); ++kept) {
    const Wire* operand = node.input(1 - kept);
    if (!is_filled_with(operand, unit)) continue;
    if (clears_sign_of_zero(node, operand) && may_show_sign_of_zero(node.output())) continue;
    if (rank_of(operand) == 0 || shape_of(node.input(kept)) == shape_of(node.output()))
      return {node.input(kept)};
  }
  return {};
}

Wires drop_empty_parts(const Node& node, Builder& builder) {
  const int64_t axis = attribute_or<int64_t>(node, "axis", 1);
  Wires parts = node.inputs();
  std::erase_if(parts, [&](const Wire* part) {
    return part->fact.shape && shape_of(part)[normalize_axis(axis, rank_of(part))] == 0;
  });
  if (parts.empty() || parts.size() == node.inputs().size()) return {};
  return parts.size() == 1 ? parts : builder.add_copy(node, parts);
}

Wires skip_increasing_function(const Node& node, Builder& builder) {
  const Node* source = node.input(0)->producer();
  if (!source || !node.input(0)->has_one_use()) return {};
  if (source->is("Softmax") || source->is("LogSoftmax")) {
    const Softmax& softmax = *source->as<Softmax>();
    const size_t rank = rank_of(node.input(0));
    const size_t first = normalize_axis(softmax.axis, rank);
    const size_t searched = normalize_axis(attribute_or<int64_t>(node, "axis", 0), rank);
    if (softmax.flattens ? searched < first : searched != first) return {};
  } else if (!source->is("Exp") && !source->is("Log") && !source->is("Sqrt")) {
    return {};
  }
  return builder.add_copy(node, {source->input(0)});
}

Wires skip_negated_condition(const Node& node, Builder& builder) {
  const Node* negation = produced_by(node.input(0), "Not");
  if (!negation) return {};
  return builder.add_copy(node, {negation->input(0), node.input(2), node.input(1)});
}

/// Cast(Cast(x)) is one cast if the first loses nothing.
Wires skip_exact_cast(const Node& node, Builder& builder) {
  const Node* first = produced_by(node.input(0), "Cast");
  if (!first) return {};
  const DType from = first->input(0)->fact.dtype;
  const DType through = first->output()->fact.dtype;
  const DType to = node.output()->fact.dtype;
  const auto is_usual = [](DType dtype) {
    return dtype == DType::kBool || dtype == DType::kInt32 || dtype == DType::kInt64 ||
           dtype == DType::kFloat16 || dtype == DType::kFloat32 || dtype == DType::kFloat64;
  };
  const bool widens = is_float(from) == is_float(through) && bit_width(through) > bit_width(from);
  if (!is_usual(from) || !is_usual(through) || !is_usual(to) || !(from == DType::kBool || widens)) return {};
  return from == to ? Wires{first->input(0)} : builder.add_copy(node, {first->input(0)});
}

/// The second input is read only for its type, which may be all that keeps its producer alive.
Wires cast_to_known_type(const Node& node, Builder& builder) {
  const DType dtype = node.input(1)->fact.dtype;
  if (dtype == DType::kUndefined) return {};
  Attributes attributes = node.attributes;
  set_attribute(attributes, "to", static_cast<int64_t>(dtype));
  return {builder.add("Cast", {node.input(0)}, std::move(attributes))};
}

bool is_all_zeros(const Wire* wire) {
  const auto only_moves = [](const Node* node) {
    return node && (node->is("Expand") || node->is("Slice") || node->is("Split") || node->is("Tile") ||
                    view_producer(node->output()));
  };
  while (wire && only_moves(wire->producer())) wire = wire->producer()->input(0);
  if (const Node* filler = produced_by(wire, "ConstantOfShape"))
    return to_double(attribute_or(*filler, "value", scalar_tensor(DType::kFloat32, 0))) == 0;
  return wire && is_filled_with(wire, 0);
}

/// Exporters build the zeros that an omitted state stands for.
Wires drop_zero_state(const Node& node, Builder& builder) {
  Wires inputs = node.inputs();
  for (const size_t state : {5, 6}) {
    if (is_all_zeros(node.input(state))) inputs[state] = nullptr;
  }
  if (inputs == node.inputs()) return {};
  while (!inputs.back()) inputs.pop_back();
  return builder.add_copy(node, inputs);
}

const RuleRegistration kRegistration{
    Stage::kOnRequest,
    {
        {"cast_to_known_type", {"CastLike"}, cast_to_known_type},
        {"drop_dropout_of_nothing", {"Dropout"}, drop_dropout_of_nothing},
        {"drop_empty_parts", {"Concat"}, drop_empty_parts},
        {"drop_inference_dropout", {"Dropout"}, drop_inference_dropout},
        {"drop_lone_split", {"Split"}, drop_lone_split},
        {"drop_repeated_function", {"Abs", "Ceil", "Floor", "Relu", "Round", "Sign"}, drop_repeated_function},
        {"drop_unit_operand", {"Add", "And", "Div", "Mul", "Or", "Pow", "Sub"}, drop_unit_operand},
        {"drop_zero_state", {"GRU", "LSTM", "RNN"}, drop_zero_state},
        {"skip_exact_cast", {"Cast"}, skip_exact_cast},
        {"skip_increasing_function", {"ArgMax"}, skip_increasing_function},
        {"skip_negated_condition", {"Where"}, skip_negated_condition},
    }};

}  // namespace
}  // namespace sardonyx
