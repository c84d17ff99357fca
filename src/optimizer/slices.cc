// Rules for Concat and Slice.

#include <algorithm>

#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

Wires merge_concats(const Node& node, Builder& builder) {
  const auto axis_of = [&](const Node& concat) {
    const int64_t axis = attribute_or<int64_t>(concat, "axis", 1);
    return axis < 0 && node.output()->fact.shape ? axis + std::ssize(shape_of(node.output())) : axis;
  };
  Wires parts;
  for (Wire* part : node.inputs()) {
    const Node* inner = produced_by(part, "Concat");
    if (inner && part->has_one_use() && axis_of(*inner) == axis_of(node)) {
      parts.insert(parts.end(), inner->inputs().begin(), inner->inputs().end());
    } else {
      parts.push_back(part);
    }
  }
  return parts == node.inputs() ? Wires{} : builder.add_copy(node, parts);
}

/// A Slice whose bounds are constant. Its axes are not negative.
struct Bounds {
  explicit Bounds(const Node& slice)
      : starts(listed(slice, "starts", 1).value_or(Ints{})),
        ends(listed(slice, "ends", 2).value_or(Ints{})),
        axes(listed(slice, "axes", 3).value_or(iota(starts.size()))),
        steps(listed(slice, "steps", 4).value_or(Ints(starts.size(), 1))) {
    if (!axes.empty() && std::ranges::min(axes) < 0) axes = normalize_axes(axes, rank_of(slice.input(0)));
  }

  Wire* apply(Builder& builder, Wire* input) const {
    if (builder.opset() < 10)
      return builder.add("Slice", {input}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
    return builder.add(
        "Slice", {input, builder.ints(starts), builder.ints(ends), builder.ints(axes), builder.ints(steps)});
  }

  Ints starts, ends, axes, steps;
};

Wires merge_slices(const Node& node, Builder& builder) {
  const Node* earlier = produced_by(node.input(0), "Slice");
  if (!earlier || !node.input(0)->has_one_use()) return {};
  Bounds merged(*earlier);
  const Bounds later(node);
  if (std::ranges::find_first_of(merged.axes, later.axes) != merged.axes.end()) return {};
  for (Ints Bounds::* list : {&Bounds::starts, &Bounds::ends, &Bounds::axes, &Bounds::steps})
    (merged.*list).insert((merged.*list).end(), (later.*list).begin(), (later.*list).end());
  return {merged.apply(builder, earlier->input(0))};
}

/// Leaves a product of two constants, which can then be folded.
Wires slice_after_product(const Node& node, Builder& builder) {
  const Node* slice = produced_by(node.input(0), "Slice");
  if (!slice || !node.input(0)->has_one_use() || !slice->input(0)->constant() || !node.input(1)->constant() ||
      rank_of(node.input(1)) != 2)
    return {};
  const size_t rank = rank_of(slice->input(0));
  std::optional<Ints> axes = listed(*slice, "axes", 3);
  if (!axes)
    axes = iota(slice->input(1) ? shape_of(slice->input(1)).at(0).value() : Bounds(*slice).axes.size());
  if (std::ranges::count(normalize_axes(*axes, rank), rank - 1) > 0) return {};
  Wires inputs = slice->inputs();
  inputs[0] = builder.add_copy(node, {slice->input(0), node.input(1)}).front();
  return builder.add_copy(*slice, inputs);
}

const RuleRegistration kRegistration{Stage::kOnRequest,
                                     {
                                         {"merge_concats", {"Concat"}, merge_concats},
                                         {"merge_slices", {"Slice"}, merge_slices},
                                         {"slice_after_product", {"MatMul"}, slice_after_product},
                                     }};

}  // namespace
}  // namespace sardonyx
