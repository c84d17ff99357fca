#pragma once

#include <span>
#include <unordered_map>

#include "runtime/plan/plan.h"

// Where each value of a plan lives.
namespace sardonyx {

/// Where a value would lie, were it written straight into the Concat that reads it. Both count elements.
struct ConcatPlace {
  Slot whole;
  int64_t offset;
  int64_t pitch;
};
using ConcatPlaces = std::unordered_map<Slot, ConcatPlace>;

/// The places of the values whose only reader is a Concat along the last axis.
ConcatPlaces find_concat_places(const Schedule& schedule, std::span<const size_t> live_nodes,
                                std::span<const Fact* const> facts);

/// Puts the plan's sized values into one arena, and lists the allocations and releases of the others. Views
/// within the arena need no step, so theirs are dropped.
void plan_memory(const Schedule& schedule, std::span<const Fact* const> facts, const ConcatPlaces& places,
                 Plan& plan);

}  // namespace sardonyx
