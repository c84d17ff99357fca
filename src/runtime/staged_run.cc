#include "runtime/staged_run.h"

#include <algorithm>

namespace sardonyx {

StagedRun::StagedRun(const Schedule& schedule, const BufferPool& buffers, std::span<const Value> inputs,
                     const RunContext& context)
    : schedule_(schedule), buffers_(buffers), context_(context) {
  for (size_t i = 0; i < inputs.size(); ++i) values_[schedule.inputs[i]] = inputs[i];
}

const Value* StagedRun::find(Slot slot) const {
  const auto found = values_.find(slot);
  return found == values_.end() ? nullptr : &found->second;
}

std::vector<Value> StagedRun::values_of(std::span<const Slot> slots) const {
  std::vector<Value> values;
  for (const Slot slot : slots) values.push_back(values_.at(slot));
  return values;
}

OutputBinding StagedRun::binding_of(Slot slot) const {
  const size_t index = std::ranges::find(schedule_.outputs, slot) - schedule_.outputs.begin();
  return index < std::min(schedule_.outputs.size(), context_.outputs.size()) ? context_.outputs[index]
                                                                             : OutputBinding{};
}

Tensor StagedRun::allocate(Slot slot, DType dtype, Shape shape) {
  const OutputBinding binding = binding_of(slot);
  return (values_[slot] = output_memory(&binding, dtype, std::move(shape), buffers_)).tensor();
}

void StagedRun::release(std::span<const Slot> slots) {
  for (const Slot slot : slots) values_.erase(slot);
}

void StagedRun::run(const RunStage& stage, IdleExecutors<Executor>& executors) {
  if (stage.plan->steps.empty()) return;
  std::vector<OutputBinding> bindings;
  for (const SizedSlot& output : stage.plan->outputs) bindings.push_back(binding_of(output.slot));
  std::unique_ptr<Executor> executor = executors.take(schedule_, buffers_);
  executor->use(stage.plan);
  std::vector<Value> results =
      executor->run(values_of(stage.plan->inputs),
                    {.pool = context_.pool, .observer = context_.observer, .outputs = bindings});
  executors.give_back(std::move(executor));
  for (size_t i = 0; i < results.size(); ++i) values_[stage.plan->outputs[i].slot] = std::move(results[i]);
  release(stage.releases);
}

std::vector<Value> StagedRun::take_outputs() {
  std::vector<Value> outputs;
  for (const Slot slot : schedule_.outputs) outputs.push_back(std::move(values_.at(slot)));
  return outputs;
}

}  // namespace sardonyx
