#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "runtime/batch/slice_plan.h"
#include "runtime/reuse.h"

namespace sardonyx {

/// Takes a batch through a whole program in slices, one after another, so that its working memory does not
/// grow with the batch. Any number of threads may use it at once.
class Slicer {
 public:
  using RunSlice = FunctionRef<std::vector<Value>(std::span<const Value> inputs, const RunContext& context)>;

  Slicer(const Schedule& schedule, const Assumptions& assumptions, const BufferPool& buffers,
         SliceOptions options)
      : schedule_(schedule),
        assumptions_(assumptions),
        buffers_(buffers),
        estimate_(schedule),
        options_(std::move(options)) {}

  /// Null if the batch stays whole.
  std::shared_ptr<const SlicePlan> plan_for(std::span<const Value> inputs, const RunContext& context);
  std::vector<Value> run(const SlicePlan& plan, std::span<const Value> inputs, const RunContext& context,
                         RunSlice run_slice) const;
  void release_memory() { plans_.clear(); }

 private:
  const Schedule& schedule_;
  const Assumptions& assumptions_;
  const BufferPool& buffers_;
  SizeEstimate estimate_;
  SliceOptions options_;
  PlanCache<SlicePlan> plans_;
};

}  // namespace sardonyx
