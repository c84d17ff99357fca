#include "runtime/batch/independence.h"

#include <algorithm>
#include <array>

#include "base/convert.h"
#include "ops/core/inference.h"
#include "ops/index/gather.h"
#include "ops/reduce/ranking.h"

namespace sardonyx {
namespace {

/// Such numbers fit an int32, and their products an int64.
bool is_modest(int64_t value) { return value >= -INT32_MAX && value <= INT32_MAX; }

bool is_index(const Fact& fact) { return fact.dtype == DType::kInt64 || fact.dtype == DType::kInt32; }

bool are_equal_constants(const Fact& a, const Fact& b) {
  return a.constant && b.constant && a.dtype != DType::kString &&
         a.constant->shape() == b.constant->shape() &&
         std::equal(a.constant->bytes(), a.constant->bytes() + a.constant->byte_size(), b.constant->bytes());
}

/// Whether the result has no other numbers than input 0.
bool keeps_numbers(const Node& node) {
  return node.op->is_view() || node.is("Expand") || node.is("Transpose") || node.is("Identity") ||
         node.is("Cast");
}

}  // namespace

Independence::Independence(const Schedule& schedule, const BatchFacts& facts)
    : schedule_(schedule), facts_(facts), courses_(schedule.wires.size()) {
  for (const Slot slot : schedule.inputs) {
    if (slot != kNoSlot && facts.whole(slot).shape != facts.part(slot).shape)
      courses_[slot].kind = facts.batch_axis(slot) ? Kind::kCut : Kind::kMixed;
  }
  for (const ScheduledNode& node : schedule.nodes) {
    const Course course = follow(node);
    for (const Slot slot : node.outputs) {
      // What follows from other lengths than the batch's is the same, however it was measured.
      if (slot != kNoSlot &&
          (course.kind == Kind::kShared || !are_equal_constants(facts.whole(slot), facts.part(slot))))
        courses_[slot] = course;
    }
  }
}

bool Independence::holds() const {
  return std::ranges::all_of(schedule_.outputs, [&](Slot slot) { return is_plain(slot); });
}

const Node* Independence::obstacle() const {
  for (const Slot slot : schedule_.outputs) {
    if (!is_plain(slot))
      return courses_[slot].culprit ? courses_[slot].culprit : schedule_.wires[slot]->producer();
  }
  return nullptr;
}

Independence::Course Independence::follow(const ScheduledNode& node) const {
  const auto is_same = [&](Slot slot) { return slot == kNoSlot || is_shared(slot); };
  if (is_pure(*node.node) && std::ranges::all_of(node.inputs, is_same))
    return {.bounds = bounds_of_result(node)};
  if (node.node->is("Range"))
    return follow_range(node).value_or(Course{.kind = Kind::kMixed, .culprit = node.node});

  std::vector<Slot> operands;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Slot slot = node.inputs[i];
    if (slot == kNoSlot || facts_.is_target_shape(node, i)) continue;
    if (courses_[slot].kind == Kind::kMixed) return courses_[slot];
    operands.push_back(slot);
  }
  const Course mixed{.kind = Kind::kMixed, .culprit = node.node};
  if (picks_own_elements(node)) return {.kind = Kind::kCut};
  if (!facts_.keeps_samples_apart(node)) return mixed;
  if (std::ranges::all_of(operands, [&](Slot slot) { return is_plain(slot); }))
    return {.kind = Kind::kCut, .bounds = bounds_of_result(node)};
  return follow_counters(node, operands).value_or(mixed);
}

std::optional<Independence::Course> Independence::follow_range(const ScheduledNode& node) const {
  const Slot result = node.outputs[0];
  const std::optional<Bounds> start = bounds_of(node.inputs[0]);
  const std::optional<Bounds> delta = bounds_of(node.inputs[2]);
  if (!is_shared(node.inputs[0]) || !is_shared(node.inputs[2]) || !start || !delta ||
      delta->least != delta->greatest || delta->least <= 0 || result == kNoSlot ||
      !facts_.batch_axis(result) || !is_modest(facts_.whole(result).size()))
    return std::nullopt;
  const int64_t step = facts_.length_of_sample(result) * delta->least;
  if (!is_modest(step) || !is_modest(start->greatest + step)) return std::nullopt;
  return Course{Kind::kCounter, step, Bounds{start->least, start->greatest + step - delta->least}};
}

std::optional<Independence::Course> Independence::follow_counters(const ScheduledNode& scheduled,
                                                                  std::span<const Slot> operands) const {
  const Node& node = *scheduled.node;
  const Fact& result = facts_.whole(scheduled.outputs[0]);
  const auto has_coordinates = [&](Slot slot) { return courses_[slot].kind == Kind::kCoordinates; };
  // In a narrower type, the whole batch's numbers could wrap where a part's do not.
  if (result.dtype != DType::kInt64 || std::ranges::any_of(operands, has_coordinates)) return std::nullopt;
  const Course& first = courses_[operands[0]];
  if (node.is("Concat")) {
    const Dims& column = *facts_.whole(operands[0]).shape;
    const bool is_first_column = column.back() == 1 && result.shape->back() != 1;
    if (!is_first_column ||
        !std::ranges::all_of(operands.subspan(1), [&](Slot slot) { return is_plain(slot); }))
      return std::nullopt;
    return Course{Kind::kCoordinates, first.step, first.bounds};
  }
  if (keeps_numbers(node) && operands.size() == 1) return first;
  const std::optional<Bounds> bounds = bounds_of_result(scheduled);
  if (!bounds || operands.size() != 2) return std::nullopt;
  int64_t step = first.step + courses_[operands[1]].step;
  if (node.is("Mul")) {
    const Slot factor = operands[first.kind == Kind::kCounter ? 1 : 0];
    const std::optional<Bounds> value = bounds_of(factor);
    if (!is_plain(factor) || !value || value->least != value->greatest) return std::nullopt;
    step *= value->least;
  } else if (!node.is("Add")) {
    return std::nullopt;
  }
  return is_modest(step) ? std::optional(Course{Kind::kCounter, step, bounds}) : std::nullopt;
}

bool Independence::picks_own_elements(const ScheduledNode& node) const {
  const auto* gather = node.node->as<Gather>();
  const auto* gather_nd = node.node->as<GatherND>();
  if (!gather && !(gather_nd && gather_nd->batch_axes == 0)) return false;
  const Slot data = node.inputs[0];
  const Course& indices = courses_[node.inputs[1]];
  if (courses_[data].kind != Kind::kCut || is_plain(node.inputs[1]) || !indices.bounds ||
      node.outputs[0] == kNoSlot || !facts_.batch_axis(node.outputs[0]))
    return false;
  // Each row of GatherND's indices must count in its first element alone.
  const bool counts_one_axis =
      gather ? indices.kind == Kind::kCounter
             : indices.kind == Kind::kCoordinates || facts_.whole(node.inputs[1]).shape->back() == 1;
  const size_t axis = gather ? normalize_axis(gather->axis, facts_.whole(data).shape->size()) : 0;
  return counts_one_axis && facts_.batch_axis(data) == axis &&
         indices.step == facts_.length_of_sample(data) && indices.bounds->least >= 0 &&
         indices.bounds->greatest < indices.step;
}

std::optional<Independence::Bounds> Independence::bounds_of_result(const ScheduledNode& scheduled) const {
  const Node& node = *scheduled.node;
  if (scheduled.inputs.empty() || scheduled.outputs.size() != 1 || scheduled.outputs[0] == kNoSlot ||
      !is_index(facts_.whole(scheduled.outputs[0])) || !facts_.whole(scheduled.outputs[0]).is_sized())
    return std::nullopt;
  if (keeps_numbers(node)) return bounds_of(scheduled.inputs[0]);
  Bounds bounds{};
  if (const auto* extreme = node.as<ArgExtreme>()) {
    const Dims& shape = *facts_.whole(scheduled.inputs[0]).shape;
    bounds = {0, shape[normalize_axis(extreme->axis, shape.size())].value() - 1};
  } else if (node.is("Add") || node.is("Mul") || node.is("Range")) {
    const std::optional<Bounds> a = bounds_of(scheduled.inputs[0]);
    const std::optional<Bounds> b = bounds_of(scheduled.inputs[1]);
    if (!a || !b) return std::nullopt;
    if (node.is("Add")) {
      bounds = {a->least + b->least, a->greatest + b->greatest};
    } else if (node.is("Mul")) {
      const auto [least, greatest] = std::ranges::minmax(std::array{
          a->least * b->least, a->least * b->greatest, a->greatest * b->least, a->greatest * b->greatest});
      bounds = {least, greatest};
    } else {
      bounds = {std::min(a->least, b->least + 1), std::max(a->greatest, b->greatest - 1)};
    }
  } else {
    return std::nullopt;
  }
  return is_modest(bounds.least) && is_modest(bounds.greatest) ? std::optional(bounds) : std::nullopt;
}

std::optional<Independence::Bounds> Independence::bounds_of(Slot slot) const {
  const Fact& fact = facts_.whole(slot);
  if (!is_plain(slot) || !fact.constant) return courses_[slot].bounds;
  if (!is_index(fact) || fact.size() == 0) return std::nullopt;
  const auto [least, greatest] = std::ranges::minmax(to_ints(*fact.constant));
  return is_modest(least) && is_modest(greatest) ? std::optional(Bounds{least, greatest}) : std::nullopt;
}

}  // namespace sardonyx
