// Rules for the operators that only give a tensor another shape.

#include <algorithm>

#include "ops/reduce/reduce.h"
#include "ops/shape/reshape.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"

namespace sardonyx {
namespace {

Wire* add_with_axes(Builder& builder, std::string_view op_type, Wire* input, const Ints& axes) {
  if (axes.empty()) return input;
  if (builder.opset() < 13) return builder.add(op_type, {input}, {{"axes", axes}});
  return builder.add(op_type, {input, builder.ints(axes)});
}

/// The axes that a Squeeze removes or an Unsqueeze adds, sorted, as positions in the longer shape.
Ints unit_axes(const Node& node) {
  std::optional<Ints> axes = listed(node, "axes", 1);
  if (!axes || axes->empty()) throw NotKnownYet{};
  if (std::ranges::min(*axes) < 0)
    axes = normalize_axes(*axes, rank_of(node.is("Squeeze") ? node.input(0) : node.output()));
  std::ranges::sort(*axes);
  if (std::ranges::adjacent_find(*axes) != axes->end()) throw NotKnownYet{};
  // Where the rank is unknown, no shape rule has checked them.
  if (axes->back() > INT32_MAX) throw NotKnownYet{};
  return *axes;
}

Wires merge_unit_axes(const Node& node, Builder& builder) {
  const Node* earlier = produced_by(node.input(0), node.op_type);
  if (!earlier) return {};
  const Ints outer = unit_axes(node.is("Squeeze") ? *earlier : node);
  Ints axes = unit_axes(node.is("Squeeze") ? node : *earlier);
  for (int64_t& axis : axes) {
    for (const int64_t other : outer) axis += other <= axis ? 1 : 0;
  }
  axes.insert(axes.end(), outer.begin(), outer.end());
  std::ranges::sort(axes);
  return {add_with_axes(builder, node.op_type, earlier->input(0), axes)};
}

Wires cancel_unit_axes(const Node& node, Builder& /*builder*/) {
  const Node* earlier = produced_by(node.input(0), node.is("Squeeze") ? "Unsqueeze" : "Squeeze");
  return earlier && unit_axes(*earlier) == unit_axes(node) ? Wires{earlier->input(0)} : Wires{};
}

Wires keep_reduced_axes(const Node& node, Builder& builder) {
  const Node* reduction = node.input(0)->producer();
  if (!reduction || reduction->is_sealed || !reduction->as<Reduce>() || reduction->as<Reduce>()->keep_dims ||
      !node.input(0)->has_one_use())
    return {};
  const std::optional<Ints> given = listed(*reduction, "axes", 1);
  if (!given || given->empty()) return {};
  Ints axes = std::ranges::min(*given) < 0 ? normalize_axes(*given, rank_of(reduction->input(0))) : *given;
  std::ranges::sort(axes);
  if (axes != unit_axes(node)) return {};
  Attributes attributes = reduction->attributes;
  set_attribute(attributes, "keepdims", int64_t{1});
  return {builder.add(reduction->op_type, reduction->inputs(), std::move(attributes))};
}

/// What is known of a Reshape's target. Nothing for any other node.
std::optional<Dims> target_of(const Node& node) {
  return node.as<Reshape>() ? node.input(1)->fact.known_elements() : std::nullopt;
}

/// A Reshape of `input` to the shape of `node`'s output whose target is constant, or null. It uses 0 for a
/// length that the input has at the same axis, and -1 for one other.
Wire* add_constant_reshape(Builder& builder, Wire* input, const Node& node) {
  const Dims& to = shape_of(node.output());
  const Dims from = input->fact.shape.value_or(Dims{});
  Ints target;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis].is_known() && to[axis] != 0) {
      target.push_back(to[axis].value());
    } else if (axis < from.size() && from[axis] == to[axis]) {
      target.push_back(0);
    } else if (to[axis].is_known() || std::ranges::count(target, -1) > 0) {
      return nullptr;
    } else {
      target.push_back(-1);
    }
  }
  // Beside a length that turns out to be 0, a -1 is ambiguous. So one is allowed only where the model had it,
  // and not with allowzero, under which ONNX Runtime gives it a meaning.
  const auto open = std::ranges::find(target, -1);
  if (open != target.end() && std::ranges::count(target, 0) > 0) {
    const std::optional<Dims> stated = target_of(node);
    if (!stated || (*stated)[open - target.begin()] != -1 || node.as<Reshape>()->allow_zero) return nullptr;
  }
  return builder.reshape(input, target);
}

Wires make_target_constant(const Node& node, Builder& builder) {
  if (!node.as<Reshape>() || !node.input(1)->producer()) return {};
  Wire* result = add_constant_reshape(builder, node.input(0), node);
  return result ? Wires{result} : Wires{};
}

Wires make_joined_target_constant(const Node& node, Builder& builder) {
  const Node* cast = produced_by(node.input(1), "Cast");
  const bool is_joined = produced_by(cast ? cast->input(0) : node.input(1), "Concat") != nullptr;
  return is_joined ? make_target_constant(node, builder) : Wires{};
}

/// Whether a Reshape gives the same result from `other`, which has the same elements as its input.
bool may_read_instead(const Node& node, const Wire* other) {
  const std::optional<Dims> target = target_of(node);
  if (!target) return false;
  // Beside an allowed 0, what -1 stands for depends on which of the input's lengths are 0.
  const auto is_positive = [](const Dim& length) { return (length - 1).is_nonnegative(); };
  if (node.as<Reshape>()->allow_zero) {
    return std::ranges::count(*target, Dim(-1)) == 0 ||
           std::ranges::count_if(*target, is_positive) + 1 == std::ssize(*target);
  }
  // A length of 0, even a computed one, copies the input's.
  for (size_t axis = 0; axis < target->size(); ++axis) {
    const Dim& length = (*target)[axis];
    if (length.is_known() && length != 0) continue;
    const Dims& shape = shape_of(node.input(0));
    if (axis >= std::min(rank_of(other), shape.size()) || shape_of(other)[axis] != shape[axis]) return false;
  }
  return true;
}

Wires merge_views(const Node& node, Builder& builder) {
  const Node* earlier = view_producer(node.input(0));
  if (!earlier || earlier->is_sealed || earlier->is("Identity")) return {};
  Wire* source = earlier->input(0);
  if (source->fact.shape && source->fact.shape == node.output()->fact.shape) return {source};
  if (node.as<Reshape>() && may_read_instead(node, source))
    return builder.add_copy(node, {source, node.input(1)});
  if (!node.input(0)->has_one_use()) return {};
  if (Wire* result = add_constant_reshape(builder, source, node)) return {result};
  // Where the target is certain to be the result's shape, a length of 0 can be taken as it stands.
  const std::optional<Dims> target = target_of(node);
  const auto is_length = [](const Dim& length) { return length != 0 && length.is_nonnegative(); };
  if (builder.opset() < 14 || !target || !std::ranges::all_of(*target, is_length) ||
      *target != shape_of(node.output()))
    return {};
  return {builder.add("Reshape", {source, node.input(1)}, {{"allowzero", int64_t{1}}})};
}

Wires merge_reshapes(const Node& node, Builder& builder) {
  return produced_by(node.input(0), "Reshape") ? merge_views(node, builder) : Wires{};
}

const RuleRegistration kRegistration{
    Stage::kOnRequest,
    {
        {"cancel_unit_axes", {"Squeeze", "Unsqueeze"}, cancel_unit_axes},
        {"keep_reduced_axes", {"Unsqueeze"}, keep_reduced_axes},
        {"make_joined_target_constant", {"Reshape"}, make_joined_target_constant},
        {"make_target_constant", {"Reshape"}, make_target_constant},
        {"merge_reshapes", {"Reshape"}, merge_reshapes},
        {"merge_unit_axes", {"Squeeze", "Unsqueeze"}, merge_unit_axes},
        {"merge_views", {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}, merge_views},
    }};

}  // namespace
}  // namespace sardonyx
