#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/plan/stages.h"

namespace sardonyx {

struct BatchStage : RunStage {
  /// Whether the plan is for one part of the batch, on one thread. Its outputs are then all slices.
  bool is_in_parts = false;
  /// For each input: whether a part reads only its slice.
  std::vector<bool> is_sliced;
};

/// Cuts a graph into stages, some of which take equal parts of the batch side by side.
struct BatchPlan {
  /// The plan that it replaces.
  std::shared_ptr<const Plan> whole;
  int64_t parts = 1;
  /// Empty if the batch is best left whole.
  std::vector<BatchStage> stages;
};

/// `whole` must have been made for exactly these inputs.
BatchPlan make_batch_plan(const Schedule& schedule, const Assumptions& assumptions,
                          std::shared_ptr<const Plan> whole, std::span<const Value> inputs);

}  // namespace sardonyx
