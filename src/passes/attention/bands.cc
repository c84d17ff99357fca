#include "passes/attention/bands.h"

#include <algorithm>

#include "graph/assumptions.h"
#include "ops/attention/attention_builder.h"
#include "passes/attention/mask_stripes.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

using Settings = FusedAttention::Settings;

/// The masks on some diagonals. Either may be null.
struct MaskValues {
  Wire* bias;
  Wire* keep;

  bool fills() const { return scalar_value(keep) == 0.0; }
  /// For choosing the side of a lone cut that is worth skipping. Either choice gives the same answer.
  bool hides() const { return fills() || scalar_value(bias).value_or(0) < 0; }
  bool operator==(const MaskValues&) const = default;
};

struct BandedMasks {
  MaskValues inside;
  MaskValues outside;
  std::optional<FusedAttention::Band> band;
};

/// `start` is the position of query 0 among the keys.
BandedMasks as_band(const masks::Stripes& bias, const masks::Stripes& keep, const Dims& cuts,
                    const Dim& start) {
  const MaskValues first{bias.values.front(), keep.values.front()};
  const MaskValues last{bias.values.back(), keep.values.back()};
  if (cuts.empty()) return {first, first, std::nullopt};
  const auto is_fixed = [&](const Dim& cut) { return (cut - start).is_known(); };
  if (cuts.size() > 2 || (cuts.size() == 2 && first != last) || !std::ranges::all_of(cuts, is_fixed))
    throw masks::Unreadable{"its mask is not one band of diagonals"};
  const int64_t before = (start - cuts.front()).value();
  const int64_t after = (cuts.back() - start).value() - 1;
  using Band = FusedAttention::Band;
  BandedMasks found{first, last, Band{.keys_after = after}};
  if (cuts.size() == 2) {
    found = {{bias.at(cuts[0]), keep.at(cuts[0])}, first, Band{.keys_before = before, .keys_after = after}};
  } else if (first.hides() && !last.hides()) {
    found = {last, first, Band{.keys_before = before}};
  }
  found.band->fills_outside = found.outside.fills();
  if (!found.outside.fills() && found.outside.keep != found.inside.keep)
    throw masks::Unreadable{"its mask keeps other keys outside its band than inside"};
  return found;
}

/// As [sample, head, query, key], as far as the operands make them.
Dims shape_of_scores(const Node& attention) {
  const Settings& settings = attention.as<FusedAttention>()->settings;
  const Dims keys = permuted(shape_of(attention.input(FusedAttention::kKey)), settings.key.axes);
  Dims scores = permuted(shape_of(attention.input(FusedAttention::kQuery)), settings.query.axes);
  if (scores[0] == 1) scores[0] = keys[0];
  if (const std::optional<int64_t> heads = settings.heads ? settings.heads : settings.query.head_count)
    scores[1] = *heads;
  scores[3] = keys[2];
  return scores;
}

/// The position of query 0, if the attention already relies on one.
std::optional<Dim> fixed_start(const Node& attention) {
  if (const Wire* starts = attention.input(FusedAttention::kQueryStarts)) {
    const std::optional<Dims> elements = starts->fact.known_elements();
    return elements && elements->size() == 1 ? elements->front() : Dim::unknown();
  }
  const Settings& settings = attention.as<FusedAttention>()->settings;
  return settings.keys_before || settings.keys_after ? std::optional<Dim>(0) : std::nullopt;
}

/// Finds a value among the lengths of the graph's inputs, or the differences of two.
Wire* measured(const Dim& value, const Graph& graph, Builder& builder) {
  struct Axis {
    Wire* input;
    int64_t axis;
    Dim length;
  };
  constexpr size_t kMostPairedAxes = 32;
  std::vector<Axis> axes;
  for (Wire* input : graph.inputs()) {
    if (!input->fact.is_tensor() || !input->fact.shape) continue;
    for (int64_t axis = 0; axis < std::ssize(*input->fact.shape); ++axis) {
      const Dim& length = shape_of(input)[axis];
      if (length == value) return formula::length(builder, input, axis);
      if (!length.is_known() && axes.size() < kMostPairedAxes) axes.push_back({input, axis, length});
    }
  }
  for (const Axis& whole : axes) {
    const auto part = std::ranges::find(axes, whole.length - value, &Axis::length);
    if (part == axes.end()) continue;
    return builder.add("Sub", {formula::length(builder, whole.input, whole.axis),
                               formula::length(builder, part->input, part->axis)});
  }
  throw masks::Unreadable{"the edge of its mask is not at the length of an input"};
}

bool varies_with_query(const Wire* mask) {
  return mask && mask->fact.shape && rank_of(mask) >= 2 && shape_of(mask)[rank_of(mask) - 2] != 1;
}

Proposal split_masks(const Node& node, Builder& builder, const Graph& graph, bool may_assume) {
  Settings settings = node.as<FusedAttention>()->settings;
  Wires inputs = node.inputs();
  inputs.resize(FusedAttention::kInputCount);
  Wire*& bias = inputs[FusedAttention::kBias];
  Wire*& keep = inputs[FusedAttention::kKeep];
  if (settings.band || !(varies_with_query(bias) || varies_with_query(keep))) return {};

  const std::optional<Dim> fixed = fixed_start(node);
  masks::StripeReader reader(builder, graph, shape_of_scores(node), fixed);
  const std::array stripes = {reader.read(bias), reader.read(keep)};
  const Dims cuts = masks::all_cuts(stripes);
  const Dim start = fixed.value_or(cuts.empty() || cuts.front().is_known() ? 0 : reader.past());
  const BandedMasks found = as_band(stripes[0], stripes[1], cuts, start);
  settings.band = found.band;
  bias = found.inside.bias;
  keep = found.inside.keep;
  if (found.outside.bias != bias) inputs[FusedAttention::kOuterBias] = found.outside.bias;
  if (!fixed && start != 0) inputs[FusedAttention::kQueryStarts] = measured(start, graph, builder);
  if (!reader.tracer().settle(may_assume))
    return Decline{"the lengths in its mask are not known to be those of its scores"};
  return {add_attention(builder, settings, inputs)};
}

}  // namespace

void reserve_assumptions_for_masks(const Graph& graph) {
  const auto attends = [](const Node& node) {
    return node.is("Softmax") || node.op_type.ends_with("Attention");
  };
  const auto may_start_mask = [](const Node& node) {
    const Wire* result = node.output();
    if (!result || !varies_with_query(result)) return false;
    return std::ranges::none_of(std::span(shape_of(result)).last(2), &Dim::is_known) &&
           (result->fact.dtype == DType::kBool || node.is("Trilu") ||
            (node.is("Slice") && node.input(0)->constant()) || node.is("Expand"));
  };
  if (std::ranges::any_of(graph.nodes(), attends) && std::ranges::any_of(graph.nodes(), may_start_mask))
    assume({{}, [](std::span<const Ints> /*lists*/) { return true; }});
}

Rule band_rule(const Graph& graph, bool may_assume) {
  return {"split_attention_masks",
          {"FusedAttention"},
          [&graph, may_assume](const Node& node, Builder& builder) -> Proposal {
            try {
              return split_masks(node, builder, graph, may_assume);
            } catch (const masks::Unreadable& unreadable) {
              return Decline{unreadable.reason};
            }
          }};
}

}  // namespace sardonyx
