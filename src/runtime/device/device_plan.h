#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/device/accelerator.h"
#include "runtime/plan/plan.h"

namespace sardonyx {

/// A region as it is loaded: its nodes with their kernels, and its weights on the device.
struct DeviceSchedule {
  DeviceSchedule(Graph region, std::shared_ptr<const Accelerator> owner);

  /// The inputs of a node that its step reads on the device.
  std::vector<Slot> data_inputs(const ScheduledNode& node) const;

  std::shared_ptr<const Accelerator> accelerator;
  Graph graph;
  Schedule schedule;
  /// By slot.
  std::vector<std::shared_ptr<void>> weights;
};

/// A plan, with a place on the device for each value.
struct DevicePlan {
  /// An input or an output of the region.
  struct Port {
    SizedSlot value;
    /// The slot whose memory it shares, or its own.
    Slot root;
    size_t bytes;
    /// Where it passes through pinned memory.
    size_t staging_offset;
    /// For an input: whether more than its shape is read.
    bool is_read = false;
    /// For an output: whether a step writes its root, and
    /// no earlier output has the same one, so that it can be put wherever the caller wants it.
    bool is_movable = false;
  };

  struct ArenaPlace {
    Slot slot;
    size_t offset;
    size_t bytes;
  };

  DevicePlan(const DeviceSchedule& loaded, std::span<const Value> given);

  Plan plan;
  /// By slot.
  std::vector<Slot> roots;
  /// Every input and every result has one, even if a run puts it elsewhere.
  std::vector<ArenaPlace> arena_places;
  size_t arena_bytes;
  /// Copies of what was computed from the shapes.
  std::vector<std::pair<Slot, std::shared_ptr<void>>> constants;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  size_t staging_bytes = 0;
};

}  // namespace sardonyx
