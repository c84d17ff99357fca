#include "runtime/padding/masked_attention.h"

#include <algorithm>
#include <unordered_set>

#include "base/convert.h"
#include "ops/attention/cached_attention.h"
#include "ops/core/inference.h"
#include "passes/rows/axis_links.h"
#include "passes/simplify/shape_arithmetic.h"
#include "runtime/device/region.h"

namespace sardonyx {
namespace {

using WireSet = std::unordered_set<const Wire*>;

bool is_weight(const Wire* wire) { return wire && !wire->producer() && !wire->is_graph_input(); }

/// The wire itself, and what the nearest layers before it have read.
WireSet sources_of(const Wire* operand) {
  WireSet sources{operand};
  NodeSet seen;
  for (std::vector<const Wire*> pending{operand}; !pending.empty();) {
    const Node* node = pending.back() ? pending.back()->producer() : nullptr;
    pending.pop_back();
    if (!node || !seen.insert(node).second || reads_only_shapes(*node) || node->as<FusedAttention>())
      continue;
    if (is_matrix_product(*node) && is_weight(node->input(1))) {
      sources.insert(node->input(0));
    } else {
      pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
    }
  }
  return sources;
}

bool attends_to_itself(const Node& attention) {
  const WireSet of_keys = sources_of(attention.input(FusedAttention::kKey));
  return std::ranges::any_of(sources_of(attention.input(FusedAttention::kQuery)),
                             [&](const Wire* source) { return of_keys.contains(source); });
}

bool must_run_whole(const ScheduledNode& node) {
  return node.node->as<Region>() || node.node->as<CachedAttention>() || !is_pure(*node.node);
}

/// By slot: whether it depends on the elements of one of these inputs.
std::vector<bool> find_supplied(const Schedule& schedule, std::span<const Slot> inputs) {
  std::vector<bool> is_supplied(schedule.wires.size());
  for (const Slot slot : inputs) {
    if (slot != kNoSlot) is_supplied[slot] = true;
  }
  for (const ScheduledNode& node : schedule.nodes) {
    const auto test = [&](Slot slot) { return slot != kNoSlot && is_supplied[slot]; };
    if (reads_only_shapes(*node.node) || std::ranges::none_of(node.inputs, test)) continue;
    for (const Slot slot : node.outputs) {
      if (slot != kNoSlot) is_supplied[slot] = true;
    }
  }
  return is_supplied;
}

}  // namespace

MaskedAttentions::MaskedAttentions(const Schedule& schedule) : kinds_(schedule.nodes.size()) {
  const auto is_attention = [](const ScheduledNode& node) {
    return node.node->as<FusedAttention>() != nullptr;
  };
  if (std::ranges::none_of(schedule.nodes, is_attention) || !schedule.states.empty() ||
      std::ranges::any_of(schedule.nodes, must_run_whole))
    return;
  const std::vector<bool> is_supplied = find_supplied(schedule, schedule.inputs);
  std::vector<bool> feeds_mask(schedule.wires.size());
  const auto is_needed = [&](Slot slot) { return slot != kNoSlot && feeds_mask[slot]; };
  for (size_t index = schedule.nodes.size(); index-- > 0;) {
    const ScheduledNode& node = schedule.nodes[index];
    if (!reads_only_shapes(*node.node) && std::ranges::any_of(node.outputs, is_needed)) {
      for (const Slot slot : node.inputs) {
        if (slot != kNoSlot) feeds_mask[slot] = true;
      }
    }
    if (!is_attention(node) || node.node->output()->fact.dtype != DType::kFloat32 ||
        node.node->input(FusedAttention::kKeyCounts))
      continue;
    for (const size_t mask : kMaskInputs) {
      if (!node.node->input(mask) || !is_supplied[node.inputs[mask]]) continue;
      feeds_mask[node.inputs[mask]] = true;
      kinds_[index] = attends_to_itself(*node.node) ? Kind::kSelf : Kind::kCross;
    }
  }
  if (std::ranges::count(kinds_, Kind::kSelf) == 0) return;
  for (size_t i = 0; i < schedule.inputs.size(); ++i) {
    if (is_needed(schedule.inputs[i])) inputs_.push_back(i);
  }
  std::vector<Slot> others = schedule.inputs;
  std::erase_if(others, is_needed);
  has_other_sources_ = find_supplied(schedule, others);
}

bool MaskedAttentions::are_all_ones(std::span<const Value> inputs) const {
  return std::ranges::all_of(inputs_, [&](size_t index) {
    if (!inputs[index].is_tensor()) return false;
    const Tensor& mask = inputs[index].tensor();
    return mask.rank() == 2 && mask.dtype() != DType::kString &&
           std::ranges::count(converted(mask, DType::kFloat32).values<float>(), 1.0F) == mask.size();
  });
}

}  // namespace sardonyx
