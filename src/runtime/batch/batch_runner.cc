#include "runtime/batch/batch_runner.h"

#include "runtime/batch/batch.h"
#include "runtime/batch/split_cost.h"

namespace sardonyx {
namespace {

void run_part(Executor& executor, const BatchStage& stage, const SampleRange& part,
              std::span<const Value> inputs, std::span<const Value> outputs) {
  std::vector<Value> own_inputs;
  for (size_t i = 0; i < inputs.size(); ++i)
    own_inputs.push_back(stage.is_sliced[i] ? part.take(inputs[i].tensor(), 0) : inputs[i]);
  std::vector<OutputBinding> places;
  for (const Value& output : outputs) places.push_back({.memory = part.take(output.tensor(), 0)});
  executor.use(stage.plan);
  const std::vector<Value> results =
      executor.run(own_inputs, {.pool = ThreadPool::serial(), .may_share_outputs = true, .outputs = places});
  for (size_t i = 0; i < results.size(); ++i) part.put(results[i].tensor(), outputs[i].tensor(), 0);
}

}  // namespace

std::shared_ptr<const BatchPlan> BatchRunner::plan_for(const std::shared_ptr<const Plan>& whole,
                                                       std::span<const Value> inputs,
                                                       const RunContext& context) {
  if (whole->arena_bytes < SplitCost::kLeastBytesOfNode || !context.may_split_batch || context.observer ||
      !whole->states_in_place.empty() || batch_size(schedule_, inputs) < 2 ||
      !whole->fits(inputs, whole->threads))
    return nullptr;
  std::shared_ptr<const BatchPlan> plan =
      plans_.find_or_make([&](const BatchPlan& kept) { return kept.whole->fits(inputs, whole->threads); },
                          [&] { return make_batch_plan(schedule_, assumptions_, whole, inputs); });
  return plan->stages.empty() ? nullptr : plan;
}

std::vector<Value> BatchRunner::run(const BatchPlan& plan, std::span<const Value> inputs,
                                    const RunContext& context) {
  StagedRun run(schedule_, buffers_, inputs, context);
  for (const BatchStage& stage : plan.stages) {
    if (stage.is_in_parts) {
      run_in_parts(stage, plan.parts, run, context.pool);
    } else {
      run.run(stage, whole_executors_);
    }
  }
  return run.take_outputs();
}

void BatchRunner::run_in_parts(const BatchStage& stage, int64_t parts, StagedRun& run, ThreadPool& pool) {
  const std::vector<Value> inputs = run.values_of(stage.plan->inputs);
  std::vector<Value> outputs;
  for (const SizedSlot& output : stage.plan->outputs) {
    Shape shape = output.shape;
    shape.front() *= parts;
    outputs.emplace_back(run.allocate(output.slot, output.dtype, std::move(shape)));
  }
  std::vector<std::unique_ptr<Executor>> executors(pool.threads());
  pool.for_each(parts, [&](int64_t index, int thread) {
    if (!executors[thread]) executors[thread] = part_executors_.take(schedule_, buffers_);
    run_part(*executors[thread], stage, {index, 1, parts}, inputs, outputs);
  });
  for (std::unique_ptr<Executor>& executor : executors) {
    if (executor) part_executors_.give_back(std::move(executor));
  }
  run.release(stage.releases);
}

void BatchRunner::release_memory() {
  plans_.clear();
  whole_executors_.clear();
  part_executors_.clear();
}

}  // namespace sardonyx
