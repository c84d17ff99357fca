#pragma once

#include <span>

#include "runtime/schedule.h"

namespace sardonyx {

/// The facts of a schedule's slots for a whole batch, and for one of its equal parts.
class BatchFacts {
 public:
  BatchFacts(std::span<const Fact* const> whole, std::span<const Fact* const> part, int64_t parts)
      : whole_(whole), part_(part), parts_(parts) {}

  /// Whether the value is cut along its first axis, with a slice for each part.
  bool is_sliced(Slot slot) const;
  /// Whether it is certain that the node, run on each part, gives the slices of its results for the whole.
  bool keeps_samples_apart(const ScheduledNode& node) const;

 private:
  /// Whether every part reads all of the value.
  bool is_shared(Slot slot) const;
  bool is_uncut_along_batch(const ScheduledNode& node, const Op& op) const;

  std::span<const Fact* const> whole_;
  std::span<const Fact* const> part_;
  int64_t parts_;
};

}  // namespace sardonyx
