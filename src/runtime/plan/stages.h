#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/plan/plan.h"

namespace sardonyx {

/// Positions [begin, end) in a list of nodes.
struct Stretch {
  size_t begin;
  size_t end;
};

/// Some nodes of a graph, which run as one plan.
struct RunStage {
  /// Its inputs and outputs are the values that cross the stage's ends.
  std::shared_ptr<const Plan> plan;
  /// The values that no later stage reads.
  std::vector<Slot> releases;
};

/// Cuts the nodes that a run computes into stages.
class StageCutter {
 public:
  /// `nodes` are positions in the schedule, in an order in which they can run. They must outlive this.
  StageCutter(const Schedule& schedule, std::span<const size_t> nodes);

  /// Whether each output of the graph is a value of its own, which some stage gives.
  bool makes_all_outputs() const;
  /// What a stretch reads and does not make, constants too.
  std::vector<Slot> operands(Stretch stretch) const;
  /// What it makes for later stages and for the caller.
  std::vector<Slot> results(Stretch stretch) const;
  /// Those of its operands that no later stage reads.
  std::vector<Slot> releases(Stretch stretch) const;

  RunStage plan(Stretch stretch, const ConcreteFacts& facts, int threads) const;

 private:
  static constexpr size_t kNever = SIZE_MAX;

  std::span<const size_t> nodes_of(Stretch stretch) const {
    return nodes_.subspan(stretch.begin, stretch.end - stretch.begin);
  }

  const Schedule& schedule_;
  std::span<const size_t> nodes_;
  /// By slot: positions in `nodes_`.
  std::vector<size_t> made_at_;
  std::vector<size_t> last_read_;
};

}  // namespace sardonyx
