#pragma once

#include <vector>

#include "runtime/plan/plan.h"

namespace sardonyx {

/// Runs the shape rules on a signature's shapes, and computes what depends on nothing else.
class ConcreteFacts {
 public:
  ConcreteFacts(const Schedule& schedule, const Signature& inputs,
                std::span<const size_t> states_in_place = {});

  const std::vector<const Fact*>& by_slot() const { return facts_; }
  const std::vector<Fact>& outputs(size_t node) const { return outputs_[node]; }
  std::vector<const Fact*> inputs(const ScheduledNode& node) const;
  bool must_defer(size_t index) const;

 private:
  /// Null unless the slot is a state that is updated in place.
  const Fact* state_before(Slot slot) const;
  void infer(const ScheduledNode& node, std::vector<Fact>& results);

  const Schedule& schedule_;
  bool is_open_;
  std::vector<const Fact*> facts_;
  std::vector<Fact> inputs_;
  std::vector<std::vector<Fact>> outputs_;
  /// By slot, or empty.
  std::vector<Slot> earlier_states_;
};

}  // namespace sardonyx
