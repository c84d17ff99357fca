// Rules that let FusedAttention read and write in place what other nodes would copy.

#include <algorithm>
#include <array>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/index/gather.h"
#include "ops/shape/concat.h"
#include "ops/shape/slice.h"
#include "ops/shape/transpose.h"
#include "passes/attention_layout.h"
#include "passes/pattern.h"
#include "passes/rule.h"
#include "passes/views.h"

namespace sardonyx {
namespace {

using Settings = FusedAttention::Settings;

constexpr std::array kLayouts = {&Settings::query, &Settings::key, &Settings::value};

Wire* add_attention(Builder& builder, const Settings& settings, const Wires& inputs) {
  return builder.add_op("FusedAttention", share(new FusedAttention(settings)), inputs).front();
}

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

/// What may be absorbed besides moves.
struct Freedom {
  bool scales;
  bool repeats;
};

/// Moves a trace from a wire to input 0 of its producer.
bool step_back(const Wire* wire, LayoutTrace& trace, const Freedom& freedom) {
  const Node& node = *wire->producer();
  if (const auto* transpose = node.as<Transpose>())
    return trace.transpose(shape_of(wire), inverse_permutation(transpose->perm(rank_of(wire))));
  if (node.as<Slice>()) return step_over_slice(node, trace);
  if (node.as<Split>()) return step_over_split(node, wire, trace);
  if (node.as<Gather>()) return step_over_gather(node, trace);
  if (!node.is("Expand") || !freedom.repeats) return false;
  const std::optional<size_t> axis = changed_axis(node, wire);
  // The input's length there must be 1, and not a symbol that may equal the output's.
  return axis && product(shape_of(node.input(0))) * shape_of(wire)[*axis] == product(shape_of(wire)) &&
         trace.unrepeat(shape_of(wire), *axis);
}

/// The earliest tensor, before at least one copy, in which the operand can be read.
std::optional<Operand> find_source(Wire* wire, const FusedAttention::Layout& layout, const Freedom& freedom) {
  LayoutTrace trace(shape_of(wire), layout);
  std::optional<Operand> source;
  double scale = 1;
  while (wire->producer() && wire->producer()->input(0) && wire->producer()->input(0)->fact.shape) {
    if (const Node* view = view_producer(wire)) {
      wire = view->input(0);
      continue;
    }
    if (Wire* inner = freedom.scales ? unscaled(wire, scale) : nullptr) {
      wire = inner;
    } else if (step_back(wire, trace, freedom)) {
      wire = wire->producer()->input(0);
    } else {
      break;
    }
    const std::optional<LayoutTrace::Placement> placement = trace.placement();
    if (placement && can_regroup(shape_of(wire), placement->shape)) source = {wire, *placement, scale};
  }
  return source;
}

Dim head_count(const Wire* wire, const FusedAttention::Layout& layout) {
  return layout.head_count ? *layout.head_count : shape_of(wire)[layout.axes[1]];
}

/// Absorbs the Transposes, Slices, Splits, Gathers, repeated heads and scales that lead to Q, K and V.
Wires absorb_attention_operands(const Node& node, Builder& builder) {
  Settings settings = node.as<FusedAttention>()->settings;
  Wires inputs = node.inputs();
  const Dim heads = shape_of(node.output())[settings.output_axes[1]];
  // The query alone must then say how many heads there are.
  const bool may_share = heads.is_known() && head_count(inputs[0], settings.query) == heads;
  for (size_t i = 0; i < kLayouts.size(); ++i) {
    const Freedom freedom{.scales = settings.scale && i != FusedAttention::kValue,
                          .repeats = may_share && i != FusedAttention::kQuery};
    const std::optional<Operand> source = find_source(inputs[i], settings.*kLayouts[i], freedom);
    if (!source) continue;
    inputs[i] = regrouped(builder, source->wire, source->placement.shape);
    settings.*kLayouts[i] = source->placement.layout;
    if (settings.scale) *settings.scale *= source->scale;
  }
  if (inputs == node.inputs()) return {};
  return {add_attention(builder, settings, inputs)};
}

/// What a chain of views reads, or null if something else reads any of it.
Wire* sole_source(Wire* wire) {
  while (wire->has_one_use() && view_producer(wire)) wire = wire->producer()->input(0);
  return wire->has_one_use() ? wire : nullptr;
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

/// An operand that is input @ weights + bias, seen as [..., head, feature], and read by nothing else.
struct Projection {
  size_t operand;
  Wire* input;
  Wire* weights;
  Wire* bias;
  Dims shape;
};

std::optional<Projection> find_projection(const Node& attention, size_t operand) {
  const FusedAttention::Layout& layout = attention.as<FusedAttention>()->settings.*kLayouts[operand];
  Wire* wire = sole_source(attention.input(operand));
  if (!wire || layout.head_count || layout.axes[1] != 2 || layout.axes[3] != 3) return std::nullopt;
  const Dims& shape = shape_of(attention.input(operand));
  const Dim columns = shape[2] * shape[3];
  Wire* bias = nullptr;
  if (const Node* add = produced_by(wire, "Add")) {
    const size_t side = add->input(0)->constant() ? 1 : 0;
    bias = add->input(1 - side);
    wire = add->input(side);
    if (!bias->constant() || shape_of(bias) != Dims{columns} || !wire->has_one_use()) return std::nullopt;
  }
  const Node* product = produced_by(wire, "MatMul");
  // Weights that several layers share would be copied for each.
  if (!product || !product->input(1)->constant() || !product->input(1)->has_one_use()) return std::nullopt;
  if (rank_of(product->input(1)) != 2 || shape_of(product->input(1))[1] != columns) return std::nullopt;
  return Projection{operand, product->input(0), product->input(1), bias, shape};
}

bool can_merge(const Projection& a, const Projection& b) {
  return a.input == b.input && a.shape[0] == b.shape[0] && a.shape[1] == b.shape[1] &&
         a.shape[3] == b.shape[3];
}

Wires merge_projections(const Node& node, Builder& builder, const std::vector<Projection>& parts) {
  Settings settings = node.as<FusedAttention>()->settings;
  const DType dtype = node.output()->fact.dtype;
  Wires weights;
  Wires biases;
  int64_t heads = 0;
  for (const Projection& part : parts) {
    weights.push_back(part.weights);
    biases.push_back(part.bias ? part.bias
                               : builder.constant(zeros(dtype, {part.weights->constant()->dim(1)})));
    FusedAttention::Layout& layout = settings.*kLayouts[part.operand];
    layout.first_head = heads;
    layout.head_count = part.shape[2].value();
    heads += *layout.head_count;
  }
  Wire* packed = builder.add("MatMul", {parts[0].input, formula::concat(builder, weights, 1)});
  if (std::ranges::any_of(parts, &Projection::bias))
    packed = builder.add("Add", {packed, formula::concat(builder, biases, 0)});
  Dims shape = parts[0].shape;
  shape[2] = heads;
  packed = regrouped(builder, packed, shape);
  Wires inputs = node.inputs();
  for (const Projection& part : parts) inputs[part.operand] = packed;
  return {add_attention(builder, settings, inputs)};
}

/// Computes with one product those of Q, K and V that are projections of one input.
Wires merge_attention_projections(const Node& node, Builder& builder) {
  std::vector<Projection> projections;
  for (size_t operand = 0; operand < kLayouts.size(); ++operand) {
    if (std::optional<Projection> found = find_projection(node, operand)) projections.push_back(*found);
  }
  for (const Projection& first : projections) {
    std::vector<Projection> parts = projections;
    std::erase_if(parts, [&](const Projection& other) { return !can_merge(first, other); });
    if (parts.size() > 1) return merge_projections(node, builder, parts);
  }
  return {};
}

const RuleRegistration kRegistration{
    Stage::kAttention,
    {
        {"absorb_attention_operands", {"FusedAttention"}, absorb_attention_operands},
        {"absorb_attention_transpose", {"Transpose"}, absorb_attention_transpose},
        {"merge_attention_projections", {"FusedAttention"}, merge_attention_projections},
    }};

}  // namespace
}  // namespace sardonyx
