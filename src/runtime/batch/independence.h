#pragma once

#include <optional>
#include <vector>

#include "runtime/batch/batch.h"
#include "runtime/batch/samples.h"

namespace sardonyx {

/// Follows the samples of a batch through a whole graph, to find how each value of a run on some consecutive
/// samples relates to that of a run on all.
class Independence {
 public:
  Independence(const Schedule& schedule, const BatchFacts& facts);

  /// Whether every part computes all of the value.
  bool is_shared(Slot slot) const { return courses_[slot].kind == Kind::kShared; }
  /// Whether each output is either shared, or has a batch axis of which a part computes its stretch.
  bool holds() const;
  /// If it does not: the node to blame, or null for an input that cannot be cut.
  const Node* obstacle() const;

 private:
  enum class Kind : uint8_t {
    kShared,
    kCut,
    /// Numbers that count through the batch, with which exporters index each sample's own elements. An
    /// element of the sample s is `s * step` plus an offset, and only the offset is the same in a part.
    kCounter,
    /// The same for the first element of each row. The others are cut.
    kCoordinates,
    kMixed,
  };

  struct Bounds {
    int64_t least;
    int64_t greatest;
  };

  struct Course {
    Kind kind = Kind::kShared;
    int64_t step = 0;
    /// Of integers or, if they count, of their offsets.
    std::optional<Bounds> bounds;
    /// The first node that did not keep the samples apart.
    const Node* culprit = nullptr;
  };

  bool is_plain(Slot slot) const { return is_shared(slot) || courses_[slot].kind == Kind::kCut; }
  Course follow(const ScheduledNode& node) const;
  std::optional<Course> follow_range(const ScheduledNode& node) const;
  std::optional<Course> follow_counters(const ScheduledNode& node, std::span<const Slot> operands) const;
  bool picks_own_elements(const ScheduledNode& node) const;
  std::optional<Bounds> bounds_of_result(const ScheduledNode& node) const;
  std::optional<Bounds> bounds_of(Slot slot) const;

  const Schedule& schedule_;
  const BatchFacts& facts_;
  /// By slot.
  std::vector<Course> courses_;
};

}  // namespace sardonyx
