#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/program.h"
#include "runtime/provider.h"

namespace sardonyx {

/// The number of a wire.
using Slot = int32_t;
/// An omitted input or output.
inline constexpr Slot kNoSlot = -1;

struct ScheduledNode {
  const Node* node = nullptr;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  /// Null for the portable kernel.
  std::unique_ptr<Kernel> kernel;
  std::vector<std::unique_ptr<Program>> subprograms;
  /// Computed on planning, however large it is.
  bool is_folded = false;
};

/// What loading makes of a graph: its nodes in order, each with its kernel, and its wires numbered.
struct Schedule {
  /// Frees the elements of each constant as soon as all its readers have packed it.
  Schedule(Graph& graph, const ProgramOptions& options, ThreadPool& pool, const NodeSet& folded = {});
  /// Leaves the nodes without kernels and subprograms.
  explicit Schedule(Graph& graph, const NodeSet& folded = {});

  std::vector<const Wire*> wires;
  /// kNoSlot for an input whose value was known on loading.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<ScheduledNode> nodes;
  std::vector<GraphState> states;
  /// Whether the values will lie in a device's memory.
  bool is_for_device = false;
};

/// A schedule that has no kernels yet, and its graph.
struct BareSchedule {
  Graph& graph;
  Schedule& schedule;
};

/// The schedules take turns, so that a weight which the branches of an If share is freed soon after it is
/// packed.
void add_kernels(std::span<const BareSchedule> schedules, const ProgramOptions& options, ThreadPool& pool);

/// The kernel's step for these shapes, or else the portable one.
Step plan_step(const ScheduledNode& node, const StepShapes& shapes);

/// Throws `error` again, adding the node and its inputs.
[[noreturn]] void fail_in_node(const Node& node, std::span<const Fact* const> inputs, const Error& error);

}  // namespace sardonyx
