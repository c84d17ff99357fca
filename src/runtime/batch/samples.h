#pragma once

#include <optional>
#include <span>

#include "runtime/schedule.h"

namespace sardonyx {

/// The facts of a schedule's slots for a whole batch, and for a part of it.
class BatchFacts {
 public:
  BatchFacts(std::span<const Fact* const> whole, int64_t whole_samples, std::span<const Fact* const> part,
             int64_t part_samples)
      : whole_(whole), part_(part), whole_samples_(whole_samples), part_samples_(part_samples) {}

  const Fact& whole(Slot slot) const { return *whole_[slot]; }
  const Fact& part(Slot slot) const { return *part_[slot]; }
  /// The one axis whose length differs between the two, if each sample has an equal stretch of it.
  std::optional<size_t> batch_axis(Slot slot) const;
  /// That stretch, for a value with a batch axis.
  int64_t length_of_sample(Slot slot) const;
  bool has_same_shape(Slot slot) const;
  /// Whether the input does no more than state the shape of the node's result, and planning knows it.
  bool is_target_shape(const ScheduledNode& node, size_t input) const;

  /// Whether it is certain that the node, run on a part, gives that part's stretch of its results for the
  /// whole. The caller vouches for the operands other than a target shape: the part has its stretch of those
  /// with a batch axis, and all of the others.
  bool keeps_samples_apart(const ScheduledNode& node) const;

 private:
  std::span<const Fact* const> whole_;
  std::span<const Fact* const> part_;
  int64_t whole_samples_;
  int64_t part_samples_;
};

}  // namespace sardonyx
