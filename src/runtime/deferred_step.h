#pragma once

#include <span>
#include <vector>

#include "runtime/plan/plan.h"

namespace sardonyx {

/// Everything about a step's inputs.
struct InputFacts {
  explicit InputFacts(std::span<const Value* const> inputs);

  std::vector<Fact> facts;
  std::vector<const Fact*> pointers;
};

/// Plans a node during a run. In a loop the same shapes tend to come again, so the step is kept for as long
/// as they do, unless the node's planning reads elements too.
class DeferredStep {
 public:
  void fit(const ScheduledNode& node, std::span<const Value* const> inputs, int threads);

  /// Without a function to run, it stands for the portable kernel.
  const Step& step() const { return step_; }
  /// An output that the kernel must supply has no type here.
  const std::vector<SizedSlot>& outputs() const { return outputs_; }

 private:
  bool still_fits(std::span<const Value* const> inputs, int threads) const;
  /// Returns whether the shapes were enough.
  bool plan_from_shapes(const ScheduledNode& node, std::span<const Value* const> inputs, int threads);
  void plan(const ScheduledNode& node, std::span<const Fact* const> inputs, std::span<const Fact> outputs,
            int threads);

  Step step_;
  std::vector<SizedSlot> outputs_;
  /// What the step is for. `threads_` is zero unless it may be used again.
  Signature signature_;
  int threads_ = 0;
  bool needs_more_than_shapes_ = false;
};

}  // namespace sardonyx
