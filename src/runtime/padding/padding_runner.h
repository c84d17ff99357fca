#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "runtime/padding/selection.h"

namespace sardonyx {

/// Runs a program's padded batches on their real tokens alone. Any number of threads may use it at once.
class PaddingRunner {
 public:
  PaddingRunner(const Schedule& schedule, const Assumptions& assumptions, const BufferPool& buffers,
                const ProgramOptions& options)
      : schedule_(schedule),
        assumptions_(assumptions),
        buffers_(buffers),
        attentions_(schedule),
        is_on_(options.optimization >= OptimizationLevel::kExtended && !attentions_.empty()),
        may_zero_outputs_(options.zeroes_padding) {}

  /// Calls `run_padded` if there is nothing to skip, or if skipping it might change the answer.
  std::vector<Value> run(std::span<const Value> inputs, const RunContext& context,
                         FunctionRef<std::vector<Value>()> run_padded);
  void release_memory();

 private:
  struct KeptPlan {
    /// Has only a signature and threads.
    Plan key;
    /// Null if such batches run padded.
    std::unique_ptr<const PaddingPlan> plan;
  };

  KeptPlan make_plan(std::span<const Value> inputs, int threads) const;
  /// Nothing if the padding turns out to matter.
  std::optional<std::vector<Value>> run_packed(const PaddingPlan& plan, const TokenSelection& selection,
                                               StagedRun& run, const RunContext& context);
  void run_body(const PaddingPlan& plan, const TokenSelection& selection, StagedRun& run,
                const RunContext& context);

  const Schedule& schedule_;
  const Assumptions& assumptions_;
  const BufferPool& buffers_;
  MaskedAttentions attentions_;
  bool is_on_;
  bool may_zero_outputs_;
  /// Such a model would go on wasting the first part of each run.
  std::atomic<bool> has_large_scores_ = false;
  PlanCache<KeptPlan> plans_;
  /// Apart, since the plans of packs replace constants with packed copies.
  IdleExecutors<Executor> stage_executors_;
  IdleExecutors<Executor> pack_executors_;
};

}  // namespace sardonyx
