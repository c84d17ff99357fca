#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/batch/batch_plan.h"
#include "runtime/staged_run.h"

namespace sardonyx {

/// Runs a program's large batches in stages. Any number of threads may use it at once.
class BatchRunner {
 public:
  BatchRunner(const Schedule& schedule, const Assumptions& assumptions, const BufferPool& buffers)
      : schedule_(schedule), assumptions_(assumptions), buffers_(buffers) {}

  /// Null if the run is to follow `whole`, the usual plan for these inputs.
  std::shared_ptr<const BatchPlan> plan_for(const std::shared_ptr<const Plan>& whole,
                                            std::span<const Value> inputs, const RunContext& context);
  std::vector<Value> run(const BatchPlan& plan, std::span<const Value> inputs, const RunContext& context);
  void release_memory();

 private:
  void run_in_parts(const BatchStage& stage, int64_t parts, StagedRun& run, ThreadPool& pool);

  const Schedule& schedule_;
  const Assumptions& assumptions_;
  const BufferPool& buffers_;
  PlanCache<BatchPlan> plans_;
  /// Apart, so that the many executors of parts keep small arenas.
  IdleExecutors<Executor> whole_executors_;
  IdleExecutors<Executor> part_executors_;
};

}  // namespace sardonyx
