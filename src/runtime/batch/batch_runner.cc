#include "runtime/batch/batch_runner.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/batch/batch.h"
#include "runtime/batch/split_cost.h"

namespace sardonyx {
namespace {

/// The caller's wishes for those of a stage's outputs that are the graph's.
std::vector<OutputBinding> bindings_of(const BatchStage& stage, const Schedule& schedule,
                                       std::span<const OutputBinding> given) {
  std::vector<OutputBinding> bindings;
  for (const SizedSlot& output : stage.plan->outputs) {
    const size_t index = std::ranges::find(schedule.outputs, output.slot) - schedule.outputs.begin();
    bindings.push_back(index < given.size() ? given[index] : OutputBinding{});
  }
  return bindings;
}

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
  std::unordered_map<Slot, Value> values;
  for (size_t i = 0; i < inputs.size(); ++i) values[schedule_.inputs[i]] = inputs[i];
  for (const BatchStage& stage : plan.stages) {
    std::vector<Value> arguments;
    for (const Slot slot : stage.plan->inputs) arguments.push_back(values.at(slot));
    const std::vector<OutputBinding> bindings = bindings_of(stage, schedule_, context.outputs);
    const RunContext own{.pool = context.pool, .outputs = bindings};
    std::vector<Value> results = stage.is_in_parts ? run_in_parts(stage, plan.parts, arguments, own)
                                                   : run_whole(stage, arguments, own);
    for (size_t i = 0; i < results.size(); ++i) values[stage.plan->outputs[i].slot] = std::move(results[i]);
    for (const Slot slot : stage.releases) values.erase(slot);
  }
  std::vector<Value> outputs;
  for (const Slot slot : schedule_.outputs) outputs.push_back(std::move(values.at(slot)));
  return outputs;
}

std::vector<Value> BatchRunner::run_whole(const BatchStage& stage, std::span<const Value> inputs,
                                          const RunContext& context) {
  std::unique_ptr<Executor> executor = whole_executors_.take(schedule_, buffers_);
  executor->use(stage.plan);
  std::vector<Value> outputs = executor->run(inputs, context);
  whole_executors_.give_back(std::move(executor));
  return outputs;
}

std::vector<Value> BatchRunner::run_in_parts(const BatchStage& stage, int64_t parts,
                                             std::span<const Value> inputs, const RunContext& context) {
  ThreadPool& pool = context.pool;
  std::vector<Value> outputs;
  for (const SizedSlot& output : stage.plan->outputs) {
    Shape shape = output.shape;
    shape.front() *= parts;
    outputs.emplace_back(
        output_memory(&context.outputs[outputs.size()], output.dtype, std::move(shape), buffers_));
  }
  std::vector<std::unique_ptr<Executor>> executors(pool.threads());
  pool.for_each(parts, [&](int64_t index, int thread) {
    if (!executors[thread]) executors[thread] = part_executors_.take(schedule_, buffers_);
    run_part(*executors[thread], stage, {index, 1, parts}, inputs, outputs);
  });
  for (std::unique_ptr<Executor>& executor : executors) {
    if (executor) part_executors_.give_back(std::move(executor));
  }
  return outputs;
}

void BatchRunner::release_memory() {
  plans_.clear();
  whole_executors_.clear();
  part_executors_.clear();
}

}  // namespace sardonyx
