// Rules that let FusedAttention read and write in place what other nodes would copy.

#include <algorithm>

#include "base/convert.h"
#include "ops/attention/attention_builder.h"
#include "ops/index/gather.h"
#include "ops/shape/concat.h"
#include "ops/shape/slice.h"
#include "ops/shape/transpose.h"
#include "passes/attention/layout_trace.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"

namespace sardonyx {
namespace {

using Settings = FusedAttention::Settings;

/// The one axis along which a node's input and this output differ.
std::optional<size_t> changed_axis(const Node& node, const Wire* output) {
  Dims from = shape_of(node.input(0));
  const Dims& to = shape_of(output);
  from.insert(from.begin(), to.size() - std::min(from.size(), to.size()), 1);
  const auto [first, twin] = std::ranges::mismatch(from, to);
  if (from.size() != to.size() || first == from.end() || !std::equal(first + 1, from.end(), twin + 1))
    return std::nullopt;
  return first - from.begin();
}

bool step_over_slice(const Node& slice, LayoutTrace& trace) {
  const std::optional<size_t> axis = changed_axis(slice, slice.output());
  const auto only = [&](size_t input) {
    const std::optional<Dims> elements = slice.input(input)->fact.known_elements();
    return elements && elements->size() == 1 ? std::optional(elements->front()) : std::nullopt;
  };
  if (!axis || !only(1) || !only(2) || (slice.input(4) && only(4) != Dim(1))) return false;
  const Dim& length = shape_of(slice.input(0))[*axis];
  const Dim first = slice_range(*only(1), *only(2), 1, length).first;
  return first.is_known() && length.is_known() &&
         trace.widen(shape_of(slice.output()), *axis, first.value(), length.value());
}

bool step_over_split(const Node& split, const Wire* part, LayoutTrace& trace) {
  const size_t axis = normalize_axis(split.as<Split>()->axis, rank_of(part));
  Dim first = 0;
  for (size_t i = 0; split.output(i) != part; ++i) {
    if (!split.output(i)) return false;
    first = first + shape_of(split.output(i))[axis];
  }
  const Dim& length = shape_of(split.input(0))[axis];
  return first.is_known() && length.is_known() &&
         trace.widen(shape_of(part), axis, first.value(), length.value());
}

bool step_over_gather(const Node& gather, LayoutTrace& trace) {
  Dims shape = shape_of(gather.input(0));
  const size_t axis = normalize_axis(gather.as<Gather>()->axis, shape.size());
  if (!scalar_value(gather.input(1)) || !shape[axis].is_known()) return false;
  const int64_t length = std::exchange(shape[axis], 1).value();
  const int64_t index = to_int(*gather.input(1)->constant());
  return index >= -length && index < length &&
         trace.widen(shape, axis, index < 0 ? index + length : index, length);
}

struct Operand {
  Wire* wire;
  LayoutTrace::Placement placement;
  double scale;
};

/// Moves a trace from a wire to input 0 of its producer.
bool step_back(const Wire* wire, LayoutTrace& trace) {
  const Node& node = *wire->producer();
  if (const auto* transpose = node.as<Transpose>())
    return trace.transpose(shape_of(wire), inverse_permutation(transpose->perm(rank_of(wire))));
  if (node.as<Slice>()) return step_over_slice(node, trace);
  if (node.as<Split>()) return step_over_split(node, wire, trace);
  return node.as<Gather>() && step_over_gather(node, trace);
}

/// Moves a trace from an Expand that repeats heads to a tensor that does not, or returns null.
Wire* step_over_repeat(const Node& expand, LayoutTrace& trace, Builder& builder) {
  const Dims& from = shape_of(expand.input(0));
  const Dims& to = shape_of(expand.output());
  if (from.size() != to.size()) return nullptr;
  size_t axis = 0;
  while (axis < from.size() && (from[axis] != 1 || to[axis] == 1)) ++axis;
  if (axis == from.size()) return nullptr;
  if (changed_axis(expand, expand.output()) == axis && trace.unrepeat(to, axis)) return expand.input(0);

  // The other lengths come from elsewhere, so they may still broadcast. An Expand that turns out not to is
  // free. The trace accepts the target only if it has the size of the result, and is therefore its shape.
  const std::optional<Dims> target = expand.input(1)->fact.known_elements();
  if (!target || target->size() != from.size() || !trace.unrepeat(*target, axis)) return nullptr;
  Wire* lengths = with_unit_lengths(builder, expand.input(1), {static_cast<int64_t>(axis)});
  return builder.add("Reshape", {builder.add("Expand", {expand.input(0), lengths}), lengths},
                     {{"allowzero", 1}});
}

/// The earliest tensor, before at least one copy, in which an operand can be read.
std::optional<Operand> find_source(Wire* wire, const Settings& settings, size_t operand, Builder& builder) {
  LayoutTrace trace(shape_of(wire), settings.*kLayouts[operand]);
  const bool takes_scale = settings.scale && operand != FusedAttention::kValue;
  std::optional<Operand> source;
  double scale = 1;
  while (wire->producer() && wire->producer()->input(0) && wire->producer()->input(0)->fact.shape) {
    const Node& node = *wire->producer();
    if (node.op->is_view()) {
      wire = node.input(0);
      continue;
    }
    if (node.is("Expand")) {
      wire = settings.heads ? step_over_repeat(node, trace, builder) : nullptr;
    } else if (node.is("Mul") || node.is("Div")) {
      wire = takes_scale ? unscaled(wire, scale) : nullptr;
    } else {
      wire = step_back(wire, trace) ? node.input(0) : nullptr;
    }
    if (!wire) break;
    const std::optional<LayoutTrace::Placement> placement = trace.placement();
    if (placement && can_regroup(shape_of(wire), placement->shape)) source = {wire, *placement, scale};
  }
  return source;
}

/// Absorbs the Transposes, Slices, Splits, Gathers, repeated heads and scales that lead to Q, K and V.
Wires absorb_attention_operands(const Node& node, Builder& builder) {
  Settings settings = node.as<FusedAttention>()->settings;
  const Dim heads = shape_of(node.output())[settings.output_axes[1]];
  if (heads.is_known() && heads != 0) settings.heads = heads.value();
  Wires inputs = node.inputs();
  for (size_t i = 0; i < kLayouts.size(); ++i) {
    const std::optional<Operand> source = find_source(inputs[i], settings, i, builder);
    if (!source) continue;
    inputs[i] = regrouped(builder, source->wire, source->placement.shape);
    settings.*kLayouts[i] = source->placement.layout;
    if (settings.scale) *settings.scale *= source->scale;
  }
  if (inputs == node.inputs()) return {};
  return {add_attention(builder, settings, inputs)};
}

Wires absorb_attention_transpose(const Node& node, Builder& builder) {
  const Node* attention = produced_by(sole_source(node.input(0)), "FusedAttention");
  if (!attention) return {};
  Settings settings = attention->as<FusedAttention>()->settings;
  LayoutTrace trace(shape_of(attention->output()), {settings.output_axes});
  if (!trace.transpose(shape_of(node.input(0)), node.as<Transpose>()->perm(rank_of(node.output()))))
    return {};
  const std::optional<LayoutTrace::Placement> placement = trace.placement();
  if (!placement) return {};
  settings.output_axes = placement->layout.axes;
  return {regrouped(builder, add_attention(builder, settings, attention->inputs()), shape_of(node.output()))};
}

// The other rules for FusedAttention need its operands in their final form.
const RuleRegistration kRegistration{
    Stage::kAttention,
    Priority{30},
    {
        {"absorb_attention_operands", {"FusedAttention"}, absorb_attention_operands},
        {"absorb_attention_transpose", {"Transpose"}, absorb_attention_transpose},
    }};

}  // namespace
}  // namespace sardonyx
