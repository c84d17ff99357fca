#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/buffer_pool.h"
#include "runtime/deferred_step.h"
#include "runtime/device/region.h"
#include "runtime/plan/growth.h"
#include "runtime/plan/plan.h"

namespace sardonyx {

/// The memory of one run at a time, and the loop that runs a plan in it. After an exception it is discarded.
class Executor {
 public:
  Executor(const Schedule& schedule, const BufferPool& buffers);

  /// Null before the first use().
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  void use(std::shared_ptr<const Plan> plan);
  /// That of the runs which did not fit the plan.
  Growth& growth() { return growth_; }
  std::vector<Value> run(std::span<const Value> inputs, const RunContext& context);

 private:
  struct Arguments {
    std::vector<const Value*> inputs;
    std::vector<Value*> outputs;
  };

  void run_observed(const PlannedStep& planned, const RunContext& context);
  void run_step(const PlannedStep& planned, const RunContext& context);
  void run_deferred(const PlannedStep& planned, const RunContext& context);
  void run_region(const Region& region, const PlannedStep& planned, const RunContext& context);
  /// Null unless the slot is an output of the plan.
  const OutputBinding* binding_of(Slot slot, const RunContext& context) const;
  void allocate_output(const SizedSlot& output, const RunContext& context, Value& value) const;
  std::vector<Value> take_outputs(const RunContext& context);

  const Schedule& schedule_;
  const BufferPool& buffers_;
  std::shared_ptr<const Plan> plan_;
  Growth growth_;
  std::shared_ptr<void> arena_;
  size_t arena_bytes_ = 0;
  /// By slot.
  std::vector<Value> values_;
  /// By node: pointers into `values_`.
  std::vector<Arguments> arguments_;
  /// By node: null unless it has been planned during a run.
  std::vector<std::unique_ptr<DeferredStep>> deferred_;
};

}  // namespace sardonyx
