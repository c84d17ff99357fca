#include "passes/rows/unread_rows.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/convert.h"
#include "ops/attention/fused_attention.h"
#include "ops/core/formula.h"
#include "ops/core/inference.h"
#include "ops/index/gather.h"
#include "passes/core/pattern.h"
#include "passes/core/views.h"
#include "passes/rows/axis_links.h"
#include "passes/simplify/shape_arithmetic.h"

namespace sardonyx {
namespace {

/// Some indices along an axis: those of a Gather or, without any, those of a Slice.
struct PickedRows {
  bool operator==(const PickedRows&) const = default;

  PickedRows along(int64_t other) const { return {other, indices, begin, end}; }
  bool is_first() const { return indices.empty() ? begin == 0 && end == 1 : indices == Ints{0}; }
  bool is_last() const { return indices.empty() ? begin == -1 && end == INT64_MAX : indices == Ints{-1}; }

  Wire* pick(Builder& builder, Wire* wire) const {
    if (indices.empty()) return formula::slice(builder, wire, axis, begin, end);
    return builder.add("Gather", {wire, builder.ints(indices)}, {{"axis", axis}});
  }

  int64_t axis = 0;
  Ints indices;
  int64_t begin = 0;
  int64_t end = 0;
};

/// What a node reads of input 0, if that is a constant choice of no more than half.
std::optional<PickedRows> rows_picked_by(const Node& node) {
  if (!(node.is("Gather") || node.is("Slice")) || !node.input(0)->fact.shape || !node.output()->fact.shape)
    return std::nullopt;
  std::vector<Ints> lists;
  for (const Wire* input : node.inputs() | std::views::drop(1)) {
    if (input && (!input->constant() || input->constant()->rank() > 1)) return std::nullopt;
    lists.push_back(input ? to_ints(*input->constant()) : Ints{});
  }
  const Dims& shape = shape_of(node.input(0));
  const auto resolved = [&](int64_t axis) {
    return static_cast<int64_t>(normalize_axis(axis, shape.size()));
  };
  PickedRows rows;
  int64_t count = std::ssize(lists[0]);
  if (const auto* gather = node.as<Gather>()) {
    rows = {resolved(gather->axis), lists[0]};
  } else {
    lists.resize(4);
    if (count != 1 || !(lists[3].empty() || lists[3] == Ints{1})) return std::nullopt;
    rows = {
        .axis = resolved(lists[2].empty() ? 0 : lists[2][0]), .begin = lists[0][0], .end = lists[1].at(0)};
    count = shape_of(node.output())[rows.axis].hint();
  }
  return count > 0 && 2 * count <= shape[rows.axis].hint() ? std::optional(rows) : std::nullopt;
}

std::optional<Ints> axes_through_view(const Node& view, int64_t axis) {
  const Dims& from = shape_of(view.input(0));
  const Dims& to = shape_of(view.output());
  const Dim before = product(std::span(to).first(axis));
  for (int64_t own = 0; own < std::ssize(from); ++own) {
    if (from[own] != to[axis] || product(std::span(from).first(own)) != before) continue;
    Dims other_from = from;
    Dims other_to = to;
    other_from[own] = other_to[axis] = 1;
    if (!can_regroup(other_from, other_to)) break;
    Ints axes(view.inputs().size(), kNoAxis);
    axes[0] = own;
    return axes;
  }
  return std::nullopt;
}

std::optional<Ints> axes_of_queries(const Node& node, const PickedRows& rows) {
  const FusedAttention::Settings& settings = node.as<FusedAttention>()->settings;
  if (rows.axis != settings.output_axes[2]) return std::nullopt;
  // Such queries are told their position, which takes a first one and consecutive others.
  if (settings.counts_positions() && rows.indices.size() != 1 && !rows.is_last()) return std::nullopt;
  Ints axes(node.inputs().size(), kNoAxis);
  axes[FusedAttention::kQuery] = settings.query.axes[2];
  for (const size_t mask : {FusedAttention::kBias, FusedAttention::kKeep, FusedAttention::kOuterBias}) {
    if (!node.input(mask) || rank_of(node.input(mask)) < 2) continue;
    const Dims& shape = shape_of(node.input(mask));
    if (shape[shape.size() - 2] != 1) axes[mask] = std::ssize(shape) - 2;
  }
  return axes;
}

/// Along which axis each input is to be picked, so that the node gives only these rows.
std::optional<Ints> axes_to_pick(const Node& node, const PickedRows& rows) try {
  const Dims& result = shape_of(node.output());
  if (node.is("Expand")) return std::nullopt;
  std::optional<Ints> axes = node.op->is_view() ? axes_through_view(node, rows.axis)
                             : node.as<FusedAttention>()
                                 ? axes_of_queries(node, rows)
                                 : input_axes(node, input_facts(node), result, rows.axis);
  if (!axes) return std::nullopt;
  // An input whose length turns out to be 1 still has a first and a last row.
  for (size_t i = 0; i < axes->size() && !rows.is_first() && !rows.is_last(); ++i) {
    if ((*axes)[i] != kNoAxis && shape_of(node.input(i))[(*axes)[i]] != result[rows.axis])
      return std::nullopt;
  }
  return axes;
} catch (const NotKnownYet&) {
  return std::nullopt;
}

class RowSkipper {
 public:
  explicit RowSkipper(Graph& graph) : graph_(graph) {}

  void run() {
    for (const GraphOutput& output : graph_.outputs()) note_read(output.wire, std::nullopt);
    for (const Node& node : graph_.nodes() | std::views::reverse) note_reads_of(node);
    for (Node& node : graph_.nodes()) {
      if (const auto found = narrowable_.find(&node); found != narrowable_.end()) {
        narrow(node, found->second);
      } else if (narrowed_.contains(node.input(0)) && rows_picked_by(node)) {
        replace_picker(node);
      }
    }
  }

 private:
  struct Narrowing {
    PickedRows rows;
    Ints axes;
  };

  void note_read(const Wire* wire, const std::optional<PickedRows>& rows) {
    if (!wire) return;
    const auto [entry, is_new] = reads_.try_emplace(wire, rows);
    if (!is_new && entry->second != rows) entry->second.reset();
  }

  /// Nothing unless the same few rows are read of all its results.
  std::optional<PickedRows> rows_read_of(const Node& node) const {
    std::optional<PickedRows> common;
    for (const Wire* output : node.outputs()) {
      const auto read = reads_.find(output);
      if (read == reads_.end()) continue;
      if (!read->second || (common && common != read->second)) return std::nullopt;
      common = read->second;
    }
    return common;
  }

  void note_reads_of(const Node& node) {
    const std::optional<PickedRows> rows = node.output() ? rows_read_of(node) : std::nullopt;
    const std::optional<Ints> axes = rows ? axes_to_pick(node, *rows) : std::nullopt;
    if (axes) narrowable_[&node] = {*rows, *axes};
    if (reads_only_shapes(node) && is_for_narrowed_views(*node.output())) return;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!axes) {
        note_read(node.input(i), i == 0 ? rows_picked_by(node) : std::nullopt);
      } else {
        note_read(node.input(i),
                  (*axes)[i] == kNoAxis ? std::nullopt : std::optional(rows->along((*axes)[i])));
      }
    }
  }

  /// Such a shape goes when the views do.
  bool is_for_narrowed_views(const Wire& shape) const {
    return !shape.is_graph_output() && std::ranges::all_of(shape.uses(), [&](const Use& use) {
      return use.input > 0 && use.node->op->is_view() && narrowable_.contains(use.node);
    });
  }

  void narrow(Node& node, const Narrowing& how) {
    // Picking rows is a copy, which only a product repays.
    const auto is_narrowed = [&](const Wire* wire) { return narrowed_.contains(wire); };
    if (!is_matrix_product(node) && !node.as<FusedAttention>() &&
        std::ranges::none_of(node.inputs(), is_narrowed))
      return;
    Builder builder(graph_, &node);
    Wires inputs = node.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (how.axes[i] == kNoAxis) continue;
      inputs[i] = is_narrowed(inputs[i]) ? narrowed_.at(inputs[i])
                                         : how.rows.along(how.axes[i]).pick(builder, inputs[i]);
    }
    if (const auto* attention = node.as<FusedAttention>();
        attention && attention->settings.counts_positions())
      tell_position(builder, node, how, inputs);
    Wires results;
    if (node.op->is_view()) {
      Dims shape = shape_of(node.output());
      shape[how.rows.axis] = shape_of(inputs[0])[how.axes[0]];
      results = {regrouped(builder, inputs[0], shape)};
    } else {
      results = builder.add_copy(node, inputs);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (node.output(i)) narrowed_[node.output(i)] = results[i];
    }
    credit(builder, node);
  }

  static void tell_position(Builder& builder, const Node& attention, const Narrowing& how, Wires& inputs) {
    Wire* count = formula::length(builder, attention.input(FusedAttention::kQuery), how.axes[0]);
    Wire* position = how.rows.is_last() ? builder.add("Sub", {count, builder.ints({1})})
                                        : how.rows.along(0).pick(builder, formula::positions(builder, count));
    inputs.resize(std::max<size_t>(inputs.size(), FusedAttention::kQueryStarts + 1));
    inputs[FusedAttention::kQueryStarts] =
        formula::plus(builder, position, inputs[FusedAttention::kQueryStarts]);
  }

  void replace_picker(Node& picker) {
    Builder builder(graph_, &picker);
    Wire* result = narrowed_.at(picker.input(0));
    if (rank_of(picker.output()) < rank_of(result))
      result = builder.add("Squeeze", {result, builder.ints({rows_picked_by(picker)->axis})});
    credit(builder, picker);
    if (result->name.empty()) result->name = std::exchange(picker.output()->name, {});
    move_names(*picker.output(), *result);
    graph_.replace_uses(picker.output(), result);
  }

  static void credit(const Builder& builder, const Node& original) {
    for (Node* added : builder.added()) {
      if (added->origins.empty()) added->origins = origins_of(original);
    }
  }

  Graph& graph_;
  /// Nothing where a value is read whole, or in several ways.
  std::unordered_map<const Wire*, std::optional<PickedRows>> reads_;
  std::unordered_map<const Node*, Narrowing> narrowable_;
  std::unordered_map<const Wire*, Wire*> narrowed_;
};

}  // namespace

void skip_unread_rows(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), is_matrix_product)) return;
  // Each picker is replaced in one step, so the graph is whole wherever this stops.
  try {
    RowSkipper(graph).run();
  } catch (const NotKnownYet&) {  // NOLINT(bugprone-empty-catch): the remaining rows are computed.
  } catch (
      const Error&) {  // NOLINT(bugprone-empty-catch): a faulty node may lie in a branch that never runs.
  }
  graph.remove_unused();
}

}  // namespace sardonyx
