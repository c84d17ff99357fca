#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/padding/selection.h"

namespace sardonyx {

/// Some sequences, which go through the body of a plan together as one long sample.
class Pack {
 public:
  Pack(const PaddingPlan& plan, const StagedRun& run, const BufferPool& buffers,
       std::span<const Sequence* const> sequences, float penalty);

  /// Writes the samples' parts of `outputs`, the body's results at their padded size. Throws what the checks
  /// of spill_checks.h do.
  void run(Executor& executor, const RunContext& context, std::span<const Tensor> outputs);

 private:
  Tensor packed(Slot slot) const;
  void unpack(const Tensor& packed, Slot slot, Tensor whole) const;
  Plan make_plan(int threads);
  /// Runs an attention's own kernel once for each sequence, so that each gets the bits that it has alone.
  void attend(const ScheduledNode& node, KernelContext& context);
  /// For each sequence, its tokens' part of a mask.
  const std::vector<Tensor>& masks_of(Slot slot);

  const PaddingPlan& plan_;
  const StagedRun& run_;
  const BufferPool& buffers_;
  std::span<const Sequence* const> sequences_;
  float penalty_;
  int64_t tokens_ = 0;
  std::map<Slot, std::vector<Tensor>> masks_;
};

}  // namespace sardonyx
