#include "runtime/device/device_plan.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/platform/memory.h"
#include "passes/simplify/shape_arithmetic.h"

namespace sardonyx {
namespace {

/// The shape arithmetic that planning must compute however large it is: what the device cannot do, what a
/// kernel takes as an argument, and what those need.
NodeSet find_folded_nodes(const Graph& graph, const Accelerator& accelerator) {
  const NodeSet arithmetic = find_shape_arithmetic(graph);
  NodeSet folded;
  const auto needs_elements = [&](const Use& use) {
    return folded.contains(use.node) ? !reads_only_shapes(*use.node)
                                     : accelerator.is_argument(*use.node, use.input);
  };
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!arithmetic.contains(&node)) continue;
    const auto is_needed = [&](const Wire* wire) {
      return wire && std::ranges::any_of(wire->uses(), needs_elements);
    };
    if (std::ranges::any_of(node.outputs(), is_needed) || !accelerator.obstacle(node).empty())
      folded.insert(&node);
  }
  return folded;
}

size_t byte_size(const SizedSlot& value) { return element_count(value.shape) * element_size(value.dtype); }

/// Takes a block from the end of a growing area.
size_t append(size_t& end, size_t bytes) {
  const auto start = static_cast<size_t>(round_up(static_cast<int64_t>(end), kCacheLine));
  end = start + bytes;
  return start;
}

}  // namespace

DeviceSchedule::DeviceSchedule(Graph region, std::shared_ptr<const Accelerator> owner)
    : accelerator(std::move(owner)),
      graph(std::move(region)),
      schedule(graph, {.providers = {accelerator}}, ThreadPool::serial(),
               find_folded_nodes(graph, *accelerator)),
      weights(schedule.wires.size()) {
  const NodeSet arithmetic = find_shape_arithmetic(graph);
  const auto upload = [&](Slot slot) {
    const Tensor* tensor = schedule.wires[slot]->constant();
    if (tensor && !weights[slot]) weights[slot] = accelerator->memory().upload(*tensor);
  };
  for (const ScheduledNode& node : schedule.nodes) {
    if (!node.is_folded) std::ranges::for_each(data_inputs(node), upload);
  }
  std::ranges::for_each(schedule.outputs, upload);
  const auto is_on_device = [&](const Use& use) {
    return !arithmetic.contains(use.node) && !accelerator->is_argument(*use.node, use.input);
  };
  schedule.is_for_device = true;
  for (Wire& wire : graph.wires()) {
    const bool is_large = wire.constant() && wire.constant()->size() > Fact::kMaxElements;
    if (is_large && !wire.producer() && std::ranges::all_of(wire.uses(), is_on_device))
      wire.fact.constant.reset();
  }
}

std::vector<Slot> DeviceSchedule::data_inputs(const ScheduledNode& node) const {
  std::vector<Slot> slots;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != kNoSlot && !accelerator->is_argument(*node.node, i) &&
        !(node.kernel && node.kernel->has_packed(i)))
      slots.push_back(node.inputs[i]);
  }
  return slots;
}

DevicePlan::DevicePlan(const DeviceSchedule& loaded, std::span<const Value> given)
    : plan(make_plan(loaded.schedule, given, 1)),
      roots(loaded.schedule.wires.size()),
      arena_bytes(plan.arena_bytes) {
  const Schedule& schedule = loaded.schedule;
  std::iota(roots.begin(), roots.end(), 0);
  std::vector<bool> is_read(roots.size());
  std::vector<bool> is_movable(roots.size());
  const auto add_place = [&](Slot slot, size_t bytes) {
    arena_places.push_back({.slot = slot, .offset = append(arena_bytes, bytes), .bytes = bytes});
  };
  for (const auto& [value, offset] : plan.arena_tensors)
    arena_places.push_back({.slot = value.slot, .offset = offset, .bytes = byte_size(value)});
  for (const PlannedStep& planned : plan.steps) {
    const ScheduledNode& node = schedule.nodes[planned.node];
    if (planned.mode == PlannedStep::Mode::kView) {
      roots[node.outputs[0]] = roots[node.inputs[0]];
      continue;
    }
    if (planned.mode == PlannedStep::Mode::kDeferred || !node.kernel)
      fail_in_node(*node.node, {}, Error(ErrorCode::kProviderFailed, "it cannot be planned for the device"));
    for (const Slot slot : loaded.data_inputs(node)) is_read[roots[slot]] = true;
    for (const SizedSlot& value : planned.sized_outputs) {
      add_place(value.slot, byte_size(value));
      is_movable[value.slot] = true;
    }
  }
  for (const SizedSlot& value : plan.outputs) {
    const Slot root = roots[value.slot];
    is_read[root] = true;
    outputs.push_back({.value = value,
                       .root = root,
                       .bytes = byte_size(value),
                       .staging_offset = append(staging_bytes, byte_size(value)),
                       .is_movable = is_movable[root]});
    is_movable[root] = false;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Slot slot = schedule.inputs[i];
    const size_t bytes = is_read[slot] ? byte_size(plan.signature[i]) : 0;
    inputs.push_back({.value = plan.signature[i],
                      .root = slot,
                      .bytes = bytes,
                      .staging_offset = append(staging_bytes, bytes),
                      .is_read = is_read[slot]});
    add_place(slot, bytes);
  }
  for (const auto& [slot, tensor] : plan.constants) {
    if (is_read[slot]) constants.emplace_back(slot, loaded.accelerator->memory().upload(tensor));
  }
}

}  // namespace sardonyx
