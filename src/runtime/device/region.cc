#include "runtime/device/region.h"

#include "runtime/buffer_pool.h"
#include "runtime/device/device_executor.h"
#include "runtime/reuse.h"

namespace sardonyx {

struct Region::State {
  DeviceSchedule loaded;
  std::vector<bool> is_read_on_host;
  BufferPool host_buffers;
  PlanCache<DevicePlan> plans;
  IdleExecutors<DeviceExecutor> executors;
};

Region::Region(Graph graph, std::shared_ptr<const Accelerator> accelerator, std::vector<bool> is_read_on_host)
    : state_(new State{{std::move(graph), std::move(accelerator)}, std::move(is_read_on_host)}) {}

Region::~Region() = default;

int Region::device() const { return state_->loaded.accelerator->memory().device().id(); }

std::vector<Value> Region::run(std::span<const Value* const> inputs,
                               std::span<const OutputBinding* const> bindings, ThreadPool& pool) const {
  std::vector<Value> values;
  for (const Value* input : inputs) values.push_back(*input);
  // Each refusal rules out one of a few ways, and the last way is never refused.
  while (true) {
    try {
      return run_as_planned(values, bindings, pool);
    } catch (const StepRefused& refusal) {
      refusal.avoid();
      state_->plans.clear();
    }
  }
}

std::vector<Value> Region::run_as_planned(std::span<const Value> values,
                                          std::span<const OutputBinding* const> bindings,
                                          ThreadPool& pool) const {
  State& state = *state_;
  const std::shared_ptr<const DevicePlan> plan =
      state.plans.find_or_make([&](const DevicePlan& cached) { return cached.plan.fits(values, 1); },
                               [&] { return DevicePlan(state.loaded, values); });

  std::vector<Tensor> outputs;
  for (size_t i = 0; i < plan->outputs.size(); ++i) {
    const SizedSlot& value = plan->outputs[i].value;
    const OutputBinding* binding = bindings[i];
    const bool has_memory = binding && value.describes(binding->memory);
    if (has_memory && (binding->memory.device() == kHost ||
                       (binding->memory.device() == device() && !state.is_read_on_host[i]))) {
      outputs.push_back(binding->memory);
    } else if (state.is_read_on_host[i] || (binding && binding->device == kHost)) {
      outputs.push_back(state.host_buffers.take(value.dtype, value.shape));
    } else {
      outputs.push_back(state.loaded.accelerator->memory().take(value.dtype, value.shape));
    }
  }
  std::unique_ptr<DeviceExecutor> executor = state.executors.take(state.loaded);
  executor->run(plan, values, outputs, pool);
  state.executors.give_back(std::move(executor));
  state.host_buffers.age();
  return {outputs.begin(), outputs.end()};
}

void Region::release_memory() const {
  state_->executors.clear();
  state_->plans.clear();
  state_->host_buffers.clear();
  state_->loaded.accelerator->memory().free_spares();
}

void Region::infer(ShapeContext& context) const {
  const std::vector<GraphOutput>& outputs = state_->loaded.graph.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) context.set_dtype(i, outputs[i].wire->fact.dtype);
}

void Region::compute(KernelContext& context) const {
  std::vector<const Value*> inputs;
  for (size_t i = 0; i < context.input_count(); ++i) inputs.push_back(&context.input_value(i));
  const OutputBinding on_host;
  const std::vector<Value> outputs =
      run(inputs, std::vector(context.output_count(), &on_host), context.pool());
  for (size_t i = 0; i < outputs.size(); ++i) context.set_output(i, outputs[i]);
}

}  // namespace sardonyx
