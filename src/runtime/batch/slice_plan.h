#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/batch/batch.h"
#include "runtime/batch/size_estimate.h"
#include "runtime/plan/plan.h"

namespace sardonyx {

/// How a batch is taken through the whole graph a few samples at a time.
struct SlicePlan {
  /// Has only the signature and the threads that this is for.
  Plan key;
  int64_t total = 0;
  /// In each slice but the last, which has the rest. Zero if the batch stays whole.
  int64_t samples = 0;
  BatchAxes input_axes;
  BatchAxes output_axes;
  /// For the whole batch. Only those with a batch axis are described.
  std::vector<SizedSlot> outputs;
  /// For the log. Empty if the batch is too small to be worth slicing.
  std::string verdict;
};

/// Throws BrokenAssumption if the graph is not for the whole batch.
SlicePlan make_slice_plan(const Schedule& schedule, const SizeEstimate& estimate,
                          const Assumptions& assumptions, std::span<const Value> inputs, int threads,
                          std::optional<double> slice_bytes);

}  // namespace sardonyx
