#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/executor.h"
#include "runtime/plan/stages.h"
#include "runtime/reuse.h"

namespace sardonyx {

/// One run of a graph in stages, with the values that pass between them.
class StagedRun {
 public:
  StagedRun(const Schedule& schedule, const BufferPool& buffers, std::span<const Value> inputs,
            const RunContext& context);

  /// Null for a value that no stage has made and the caller has not given.
  const Value* find(Slot slot) const;
  std::vector<Value> values_of(std::span<const Slot> slots) const;
  /// Makes room for a result that the caller of this will write. It is the run's caller's, if that was bound.
  Tensor allocate(Slot slot, DType dtype, Shape shape);
  void release(std::span<const Slot> slots);

  /// Runs a stage on all the threads.
  void run(const RunStage& stage, IdleExecutors<Executor>& executors);
  std::vector<Value> take_outputs();

 private:
  OutputBinding binding_of(Slot slot) const;

  const Schedule& schedule_;
  const BufferPool& buffers_;
  const RunContext& context_;
  std::unordered_map<Slot, Value> values_;
};

}  // namespace sardonyx
