// Rules that turn f(Transpose(x)) into Transpose(f(x)), where it may meet and cancel another.

#include <algorithm>
#include <optional>

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/fused/channels_last.h"
#include "ops/fused/lengths.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"
#include "ops/shape/concat.h"
#include "ops/shape/pad.h"
#include "ops/shape/transpose.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/quantized/layers.h"

namespace sardonyx {
namespace {

/// A wire that a Transpose gives: its axis i is axis perm[i] of `source`.
struct Transposed {
  Wire* source;
  Ints perm;

  int64_t source_axis(int64_t axis) const { return perm[normalize_axis(axis, perm.size())]; }
};

std::optional<Transposed> as_transposed(const Wire* wire) {
  const Node* node = produced_by(wire, "Transpose");
  // Without the source's rank, the transposition that undoes this one could not be merged with it.
  if (!node || !node->input(0)->fact.shape) return std::nullopt;
  return Transposed{node->input(0), node->as<Transpose>()->perm(rank_of(wire))};
}

/// The transposition before an input of `node`, if it may pass. One that would then run more than once passes
/// only if a convolution is likely to cancel it.
std::optional<Transposed> as_sinkable(const Wire* wire, const Node& node) {
  std::optional<Transposed> found = as_transposed(wire);
  if (!found || found->perm == to_channels_first(found->perm.size())) return found;
  const auto is_here = [&](const Use& use) { return use.node == &node; };
  const bool stays_single =
      node.outputs().size() == 1 && !wire->is_graph_output() && std::ranges::all_of(wire->uses(), is_here);
  return stays_single ? found : std::nullopt;
}

bool is_elementwise(const Node& node) {
  // An old form that is still to be expanded may align its inputs in its own way.
  const bool is_expanded = node.op && !node.as<CompositeOp>();
  return (traits_of(node).ignores_layout && is_expanded) || linear_code(&node);
}

/// Whether undoing `perm` on a wire, broadcast to its rank, would reorder elements.
bool would_move(const Wire* wire, const Ints& perm) {
  const Dims& shape = shape_of(wire);
  Ints order;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) order.push_back(perm.at(perm.size() - shape.size() + axis));
  }
  return !std::ranges::is_sorted(order);
}

/// Whether a wire comes, through a few elementwise nodes, from an operator that needs its layout.
bool is_held_channels_last(const Wire* wire, int depth = 4) {
  const Node* node = wire ? wire->producer() : nullptr;
  if (!node || node->as<ChannelsLast>()) return node != nullptr;
  const auto is_held = [&](const Wire* input) { return is_held_channels_last(input, depth - 1); };
  return depth > 0 && is_elementwise(*node) && std::ranges::any_of(node->inputs(), is_held);
}

/// Whether it pays to take all of a node's inputs back through `chosen`. The conditions never hold both ways,
/// so a transposition that this adds cannot push the node back again.
bool pays_to_sink(const Node& node, const Wire* wire, const Transposed& chosen) {
  int64_t gained = 0;
  int64_t added = 0;
  for (const Wire* input : node.inputs()) {
    if (!input || input->constant() || rank_of(input) == 0) continue;
    if (const std::optional<Transposed> other = as_transposed(input); other && other->perm == chosen.perm) {
      gained += is_held_channels_last(other->source) ? 1 : 0;
    } else if (!would_move(wire, chosen.perm)) {
      return false;
    } else if (would_move(input, chosen.perm)) {
      if (is_held_channels_last(input)) return false;
      ++added;
    }
  }
  return added <= gained;
}

Wires inputs_before(const Node& node, const Ints& perm, Builder& builder) {
  Wires inputs = node.inputs();
  for (Wire*& input : inputs) {
    if (!input || (scalar_value(input) && !node.is("Concat")) || rank_of(input) == 0) continue;
    if (rank_of(input) < perm.size())
      input = builder.add("Unsqueeze", {input, builder.ints(iota(perm.size() - rank_of(input)))});
    input = builder.transpose(input, inverse_permutation(perm));
  }
  return inputs;
}

Wires transposed_all(Wires wires, const Ints& perm, Builder& builder) {
  for (Wire*& wire : wires) wire = builder.transpose(wire, perm);
  return wires;
}

Wires sink_through_elementwise(const Node& node, Builder& builder) {
  if (!is_elementwise(node)) return {};
  for (const Wire* input : node.inputs()) {
    const std::optional<Transposed> chosen = as_sinkable(input, node);
    // Past a node that enlarges it, a transposition would cost more.
    if (!chosen || !may_equal(shape_of(input), shape_of(node.output())) ||
        !pays_to_sink(node, input, *chosen))
      continue;
    return transposed_all(builder.add_copy(node, inputs_before(node, chosen->perm, builder)), chosen->perm,
                          builder);
  }
  return {};
}

Wires sink_through_dynamic_quantization(const Node& node, Builder& builder) {
  const std::optional<Transposed> input = as_sinkable(node.input(0), node);
  if (!input || input->perm != to_channels_first(input->perm.size())) return {};
  Wires results = builder.add_copy(node, {input->source});
  results[0] = builder.transpose(results[0], input->perm);
  return results;
}

Wires sink_through_concat(const Node& node, Builder& builder) {
  // A branch that is never taken may be invalid.
  const auto has_first_rank = [&](const Wire* input) { return rank_of(input) == rank_of(node.input(0)); };
  if (!std::ranges::all_of(node.inputs(), has_first_rank)) return {};
  for (const Wire* input : node.inputs()) {
    const std::optional<Transposed> chosen = as_sinkable(input, node);
    if (!chosen) continue;
    if (!pays_to_sink(node, input, *chosen)) break;
    const Attributes axis{{"axis", chosen->source_axis(node.as<Concat>()->axis)}};
    return {builder.transpose(builder.add("Concat", inputs_before(node, chosen->perm, builder), axis),
                              chosen->perm)};
  }
  return {};
}

Wires sink_through_split(const Node& node, Builder& builder) {
  const std::optional<Transposed> input = as_sinkable(node.input(0), node);
  if (!input || !node.as<Split>() || std::ranges::count(node.outputs(), nullptr) != 0) return {};
  const size_t axis = normalize_axis(node.as<Split>()->axis, input->perm.size());
  Ints sizes;
  for (const Wire* output : node.outputs()) sizes.push_back(shape_of(output)[axis].value());
  return transposed_all(builder.add_many("Split", {input->source, builder.ints(sizes)},
                                         {{"axis", input->perm[axis]}}, sizes.size()),
                        input->perm, builder);
}

Wires sink_through_slice(const Node& node, Builder& builder) {
  const std::optional<Transposed> input = as_sinkable(node.input(0), node);
  if (!input || !node.input(1) || (node.input(3) && !node.input(3)->constant())) return {};
  Ints axes =
      node.input(3) ? to_ints(*node.input(3)->constant()) : iota(product(shape_of(node.input(1))).value());
  for (int64_t& axis : axes) axis = input->source_axis(axis);
  Wire* source_axes = builder.constant(converted(ints_tensor(axes), node.input(1)->fact.dtype));
  return {builder.transpose(
      builder.add("Slice", {input->source, node.input(1), node.input(2), source_axes, node.input(4)}),
      input->perm)};
}

Wires sink_through_pad(const Node& node, Builder& builder) {
  const std::optional<Transposed> input = as_sinkable(node.input(0), node);
  if (!input || !node.as<Pad>()) return {};
  const Ints pads = node.as<Pad>()->pads({input_facts(node), {}});
  const size_t rank = input->perm.size();
  Ints moved(pads.size());
  for (size_t i = 0; i < pads.size(); ++i) moved[i / rank * rank + input->perm[i % rank]] = pads[i];
  return transposed_all(builder.add_copy(node, {input->source, builder.ints(moved), node.input(2)}),
                        input->perm, builder);
}

Wires sink_through_reduce(const Node& node, Builder& builder) {
  const auto* reduce = node.as<Reduce>();
  const std::optional<Transposed> input = reduce ? as_sinkable(node.input(0), node) : std::nullopt;
  if (!input) return {};
  const Ints axes = permuted(input->perm, reduce->axes({input_facts(node), {}}));
  if (axes.empty()) return {};
  Wire* reduced = builder.add(node.op_type, {input->source, builder.ints(axes)},
                              {{"keepdims", int64_t{reduce->keep_dims}}});
  Ints perm;
  for (const int64_t axis : input->perm) {
    if (reduce->keep_dims) {
      perm.push_back(axis);
    } else if (std::ranges::count(axes, axis) == 0) {
      perm.push_back(axis - std::ranges::count_if(axes, [&](int64_t gone) { return gone < axis; }));
    }
  }
  return {perm.empty() ? reduced : builder.transpose(reduced, perm)};
}

Wires sink_through_softmax(const Node& node, Builder& builder) {
  const auto* softmax = node.as<Softmax>();
  const std::optional<Transposed> input = softmax ? as_sinkable(node.input(0), node) : std::nullopt;
  if (!input || softmax->flattens || input->source_axis(softmax->axis) + 1 != std::ssize(input->perm))
    return {};
  return {builder.transpose(builder.add(node.op_type, {input->source}), input->perm)};
}

/// Axes that a reshape merges and splits among themselves.
struct AxisGroup {
  Ints source_axes;
  Ints output_axes;
};

/// Pairs off segments of axes with equal products, leaving out those of length 1, in the order in which the
/// segments start in the source. Gives nothing if the products cannot be shown to be equal.
std::optional<std::vector<AxisGroup>> group_axes(const Transposed& input, const Dims& output) {
  const Dims& source = shape_of(input.source);
  Ints from;
  Ints to;
  std::ranges::copy_if(input.perm, std::back_inserter(from), [&](int64_t axis) { return source[axis] != 1; });
  std::ranges::copy_if(iota(output.size()), std::back_inserter(to),
                       [&](int64_t axis) { return output[axis] != 1; });
  std::vector<AxisGroup> groups;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    if (i == from.size() || j == to.size()) return std::nullopt;
    AxisGroup group{{from[i++]}, {}};
    for (size_t end = j;;) {
      const Dim wanted = product(permuted(source, group.source_axes));
      for (end = j + 1;
           end <= to.size() && product(permuted(output, std::span(to).subspan(j, end - j))) != wanted;)
        ++end;
      if (end <= to.size()) {
        for (; j < end; ++j) group.output_axes.push_back(to[j]);
        break;
      }
      if (i == from.size()) return std::nullopt;
      group.source_axes.push_back(from[i++]);
    }
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [](const AxisGroup& group) { return std::ranges::min(group.source_axes); });
  return groups;
}

/// The permutation of the source that makes each group's axes adjacent and in order. Renumbers them to match.
Ints gather_groups(std::vector<AxisGroup>& groups, const Dims& source) {
  Ints perm = iota(source.size());
  int64_t place = 0;
  for (AxisGroup& group : groups) {
    for (int64_t& axis : group.source_axes) {
      while (source[place] == 1) ++place;
      perm[place] = axis;
      axis = place++;
    }
  }
  return perm;
}

bool soon_meets_convolution(const Wire* wire, int depth = 3) {
  const auto leads_on = [&](const Wire* next) { return soon_meets_convolution(next, depth - 1); };
  return wire && depth > 0 && std::ranges::any_of(wire->uses(), [&](const Use& use) {
           return use.node->is("Conv") || use.node->is("IntegerConv") ||
                  std::ranges::any_of(use.node->outputs(), leads_on);
         });
}

Wires sink_through_reshape(const Node& node, Builder& builder) {
  const std::optional<Transposed> input =
      node.op->is_view() ? as_sinkable(node.input(0), node) : std::nullopt;
  if (!input) return {};
  const Dims& output = shape_of(node.output());
  std::optional<std::vector<AxisGroup>> groups =
      std::ranges::count(output, Dim(0)) == 0 ? group_axes(*input, output) : std::nullopt;
  if (!groups) return {};
  const Ints gathering = gather_groups(*groups, shape_of(input->source));

  std::vector<Regroup::Length> lengths(output.size());
  Ints order;
  for (const AxisGroup& group : *groups) {
    Regroup::Length* symbolic = nullptr;
    int64_t known = 1;
    for (const int64_t axis : group.output_axes) {
      order.push_back(axis);
      if (output[axis].is_known()) {
        known *= lengths[axis].factor = output[axis].value();
      } else if (std::exchange(symbolic, &lengths[axis])) {
        return {};
      }
    }
    if (symbolic) *symbolic = {group.source_axes, 1, known};
  }
  // An axis of length 1 stays first, or next to its neighbour, which is where the next transposition wants
  // it.
  for (int64_t axis = std::ssize(output); axis-- > 0;) {
    if (output[axis] != 1) continue;
    auto place = std::ranges::find(order, axis + 1);
    if (axis + 1 == std::ssize(output) && !order.empty()) place = std::ranges::max_element(order) + 1;
    order.insert(axis == 0 ? order.begin() : place, axis);
  }
  Wire* source = input->source;
  if (!std::ranges::is_sorted(gathering)) {
    // A shuffle of channels or pixels. Doing it channels-last pays if a convolution cancels what is left.
    if (order.size() < 4 || order != to_channels_last(order.size()) || !soon_meets_convolution(node.output()))
      return {};
    source = builder.transpose(source, gathering);
  }
  Wire* regrouped =
      builder.add_op("Regroup", std::make_shared<Regroup>(permuted(lengths, order)), {source}).front();
  return {order.empty() ? regrouped : builder.transpose(regrouped, inverse_permutation(order))};
}

const RuleRegistration kRegistration{
    Stage::kLayout,
    {
        {"sink_through_concat", {"Concat"}, sink_through_concat},
        {"sink_through_dynamic_quantization", {"DynamicQuantizeLinear"}, sink_through_dynamic_quantization},
        {"sink_through_elementwise", {}, sink_through_elementwise},
        {"sink_through_pad", {"Pad"}, sink_through_pad},
        {"sink_through_reduce", {}, sink_through_reduce},
        {"sink_through_reshape", {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}, sink_through_reshape},
        {"sink_through_slice", {"Slice"}, sink_through_slice},
        {"sink_through_softmax", {"Softmax", "LogSoftmax"}, sink_through_softmax},
        {"sink_through_split", {"Split"}, sink_through_split},
    }};

}  // namespace
}  // namespace sardonyx
