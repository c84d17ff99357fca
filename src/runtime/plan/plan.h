#pragma once

#include <span>
#include <utility>
#include <vector>

#include "runtime/schedule.h"

namespace sardonyx {

class ConcreteFacts;

/// A tensor whose type and shape the plan knows.
struct SizedSlot {
  bool describes(const Tensor& tensor) const { return tensor.dtype() == dtype && tensor.shape() == shape; }
  bool operator==(const SizedSlot&) const = default;

  Slot slot = kNoSlot;
  DType dtype = DType::kUndefined;
  Shape shape;
};

/// The type and shape of each input; kUndefined for one that is not a tensor.
using Signature = std::vector<SizedSlot>;
/// In a signature, any length.
inline constexpr int64_t kOpenLength = -1;

struct PlannedStep {
  enum class Mode {
    /// Calls `step`, after allocating `sized_outputs`.
    kKernel,
    /// Gives input 0 the shape of the one entry of `sized_outputs`.
    kView,
    /// Some shape depends on data or on an open length, so the node is planned in each run. Later steps rely
    /// on `sized_outputs`.
    kDeferred,
  };

  Mode mode = Mode::kKernel;
  /// The position in the schedule.
  size_t node = 0;
  Step step;
  size_t scratch_offset = 0;
  /// If not zero, the rows of output 0 lie this many elements apart, inside the Concat that reads them.
  int64_t output_pitch = 0;
  /// For profiles, where the shapes of the node's values do not tell.
  std::optional<int64_t> multiply_adds;
  /// The outputs that are not in the arena.
  std::vector<SizedSlot> sized_outputs;
  /// The values outside the arena that nothing reads after this step.
  std::vector<Slot> releases;
};

/// All that can be decided from the shapes of a graph's inputs.
struct Plan {
  /// Whether the plan was made for exactly such inputs and this many threads.
  bool fits(std::span<const Value> inputs, int thread_count) const;

  Signature signature;
  int threads = 1;
  /// The positions in Schedule::states of those that every run of the plan must bind in place.
  std::vector<size_t> states_in_place;
  /// The graph's, unless the plan is for a stage of it. The same goes for `outputs`.
  std::vector<Slot> inputs;
  /// What follows from the shapes alone, such as the targets of Reshape nodes.
  std::vector<std::pair<Slot, Tensor>> constants;
  /// Tensors and their offsets.
  std::vector<std::pair<SizedSlot, size_t>> arena_tensors;
  size_t arena_bytes = 0;
  std::vector<PlannedStep> steps;
  /// The inputs, and the outputs that steps make.
  std::vector<Slot> final_releases;
  /// One whose shape depends on data has no type here.
  std::vector<SizedSlot> outputs;
};

Signature signature_of(std::span<const Value> inputs);

Plan make_plan(const Schedule& schedule, std::span<const Value> inputs, int threads,
               const std::vector<size_t>& states_in_place = {});

/// A plan for every value of a signature's open lengths, which defers the nodes that depend on them. It has
/// no steps if those are too many for it to pay.
Plan make_open_plan(const Schedule& schedule, const Signature& signature, int threads,
                    const std::vector<size_t>& states_in_place = {});

/// The nodes that still have to run, in order. Adds the folded values that they read to the plan, if any.
std::vector<size_t> find_live_nodes(const Schedule& schedule, const ConcreteFacts& facts,
                                    Plan* plan = nullptr);
/// Completes a plan that has its threads, inputs and constants, so that it runs `live` to give `outputs`.
void add_steps(const Schedule& schedule, const ConcreteFacts& facts, std::span<const size_t> live,
               std::span<const Slot> outputs, Plan& plan);

}  // namespace sardonyx
