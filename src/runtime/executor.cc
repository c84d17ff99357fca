#include "runtime/executor.h"

#include <algorithm>

#include "base/copy.h"
#include "base/interruption.h"
#include "base/platform/memory.h"
#include "base/result_memory.h"
#include "runtime/empty_scans.h"
#include "runtime/plan/arena_guard.h"
#include "runtime/plan/size_check.h"

namespace sardonyx {
namespace {

class Subprograms final : public SubgraphRunner {
 public:
  Subprograms(const ScheduledNode& node, const RunContext& outer)
      : node_(node), context_{outer.pool, outer.observer, true} {}

  std::vector<Value> run(size_t subgraph, std::span<const Value> inputs) override {
    return node_.subprograms.at(subgraph)->run(inputs, context_);
  }

 private:
  const ScheduledNode& node_;
  RunContext context_;
};

/// A value that the caller may change without changing a constant, an input or another output.
Value set_apart(Value value) {
  if (value.is_tensor() && value.tensor().owner().use_count() != 1) return value.tensor().clone();
  if (value.kind() != Value::Kind::kSequence) return retained(value);
  std::vector<Value> items(value.items().begin(), value.items().end());
  for (Value& item : items) item = set_apart(std::move(item));
  return Value::sequence(std::move(items));
}

/// A tensor keeps the memory of its shape, which spares the next run an allocation.
void release(Value& value) {
  if (value.is_tensor()) {
    value.tensor().rebind(nullptr);
  } else {
    value = {};
  }
}

}  // namespace

Executor::Executor(const Schedule& schedule, const BufferPool& buffers)
    : schedule_(schedule),
      buffers_(buffers),
      values_(schedule.wires.size()),
      deferred_(schedule.nodes.size()) {
  for (size_t slot = 0; slot < values_.size(); ++slot) {
    const Wire& wire = *schedule.wires[slot];
    if (wire.constant()) {
      values_[slot] = *wire.constant();
    } else if (!wire.producer() && wire.fact.is_sized()) {
      // A constant that was packed keeps its shape.
      values_[slot] = Tensor(wire.fact.dtype, to_shape(*wire.fact.shape), nullptr);
    }
  }
  arguments_.reserve(schedule.nodes.size());
  for (const ScheduledNode& node : schedule.nodes) {
    Arguments& arguments = arguments_.emplace_back();
    for (const Slot slot : node.inputs)
      arguments.inputs.push_back(slot == kNoSlot ? nullptr : &values_[slot]);
    for (const Slot slot : node.outputs)
      arguments.outputs.push_back(slot == kNoSlot ? nullptr : &values_[slot]);
  }
}

void Executor::use(std::shared_ptr<const Plan> plan) {
  if (plan == plan_) return;
  plan_ = std::move(plan);
  if (!arena_ || plan_->arena_bytes > arena_bytes_) {
    // Pages that are never touched cost nothing, and spare a slowly growing input a new arena for each run.
    arena_bytes_ = plan_->arena_bytes + (arena_ ? plan_->arena_bytes / 4 : 0);
    arena_.reset();
    arena_ = allocate(arena_bytes_);
  }
  for (const auto& [slot, tensor] : plan_->constants) values_[slot] = tensor;
  for (const auto& [sized, offset] : plan_->arena_tensors) {
    values_[sized.slot] = Tensor(sized.dtype, sized.shape, static_cast<std::byte*>(arena_.get()) + offset);
  }
}

std::vector<Value> Executor::run(std::span<const Value> inputs, const RunContext& context) {
  Interruption::check();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (plan_->inputs[i] != kNoSlot) values_[plan_->inputs[i]] = inputs[i];
  }
  for (const PlannedStep& planned : plan_->steps) {
    Interruption::check();
    try {
      if (context.observer) [[unlikely]] {
        run_observed(planned, context);
      } else {
        run_step(planned, context);
      }
    } catch (const Error& error) {
      fail_in_node(*schedule_.nodes[planned.node].node, InputFacts(arguments_[planned.node].inputs).pointers,
                   error);
    }
    for (const Slot slot : planned.releases) release(values_[slot]);
  }
  return take_outputs(context);
}

void Executor::run_observed(const PlannedStep& planned, const RunContext& context) {
  StepRecord record{.node = *schedule_.nodes[planned.node].node,
                    .index = planned.node,
                    .inputs = arguments_[planned.node].inputs,
                    .outputs = arguments_[planned.node].outputs,
                    .kernel = planned.step.description,
                    .is_view = planned.mode == PlannedStep::Mode::kView,
                    .owns_outputs = planned.mode == PlannedStep::Mode::kKernel,
                    .output_pitch = planned.output_pitch,
                    .scratch_bytes = planned.step.scratch_bytes,
                    .arena_bytes = plan_->arena_bytes,
                    .multiply_adds = planned.multiply_adds};
  context.observer->before_step(record);
  run_step(planned, context);
  if (record.node.as<Region>()) {
    record.kernel = "device";
  } else if (planned.mode == PlannedStep::Mode::kDeferred) {
    record.kernel = deferred_[planned.node]->step().description;
  }
  context.observer->after_step(record);
}

void Executor::run_step(const PlannedStep& planned, const RunContext& context) {
  const Arguments& arguments = arguments_[planned.node];
  std::optional<ArenaGuard> guard;
  if constexpr (ArenaGuard::kIsEnabled) {
    const auto* arena = static_cast<const std::byte*>(arena_.get());
    guard.emplace(std::span(arena, arena_bytes_));
    guard->allow(arena + planned.scratch_offset, planned.step.scratch_bytes);
    for (const Value* input : arguments.inputs) guard->allow(input);
    for (const Value* output : arguments.outputs) guard->allow(output, planned.output_pitch);
  }
  switch (planned.mode) {
    case PlannedStep::Mode::kKernel: {
      for (const SizedSlot& output : planned.sized_outputs) {
        if (output.dtype == DType::kString) [[unlikely]]
          check_text_can_exist(*schedule_.nodes[planned.node].node, arguments.inputs, output.shape);
        allocate_output(output, context, values_[output.slot]);
      }
      KernelContext kernel_context(arguments.inputs, arguments.outputs, context.pool, nullptr,
                                   static_cast<std::byte*>(arena_.get()) + planned.scratch_offset);
      planned.step.run(kernel_context);
      break;
    }
    case PlannedStep::Mode::kView:
      *arguments.outputs[0] = arguments.inputs[0]->tensor().reshaped(planned.sized_outputs[0].shape);
      break;
    case PlannedStep::Mode::kDeferred: run_deferred(planned, context); break;
  }
}

void Executor::run_deferred(const PlannedStep& planned, const RunContext& context) {
  const ScheduledNode& node = schedule_.nodes[planned.node];
  const Arguments& arguments = arguments_[planned.node];
  std::unique_ptr<DeferredStep>& deferred = deferred_[planned.node];
  if (!deferred) {
    if (const auto* region = node.node->as<Region>()) return run_region(*region, planned, context);
    deferred = std::make_unique<DeferredStep>();
  }
  deferred->fit(node, arguments.inputs, context.pool.threads());
  const Step& step = deferred->step();
  const std::vector<SizedSlot>& outputs = deferred->outputs();
  if (step.is_view && arguments.inputs[0]->is_tensor()) {
    // The plan does not know that the input lives on in the view, so one in the arena is copied.
    *arguments.outputs[0] = retained(arguments.inputs[0]->tensor().reshaped(outputs[0].shape));
  } else {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!arguments.outputs[i]) continue;
      if (outputs[i].dtype == DType::kString)
        check_text_can_exist(*node.node, arguments.inputs, outputs[i].shape);
      if (outputs[i].dtype == DType::kUndefined) {
        *arguments.outputs[i] = {};
      } else {
        allocate_output(outputs[i], context, *arguments.outputs[i]);
      }
    }
    const std::shared_ptr<void> scratch = step.scratch_bytes ? buffers_.take(step.scratch_bytes) : nullptr;
    const auto take_result = [this](DType dtype, Shape shape) {
      return buffers_.take(dtype, std::move(shape));
    };
    const ResultMemory results(take_result);
    Subprograms subprograms(node, context);
    KernelContext kernel_context(arguments.inputs, arguments.outputs, context.pool, &subprograms,
                                 static_cast<std::byte*>(scratch.get()));
    step.run ? step.run(kernel_context) : run_portable(*node.node->op, kernel_context);
    if (!node.subprograms.empty()) supply_empty_scan_outputs(node, arguments.inputs, arguments.outputs);
  }
  for (const SizedSlot& expected : planned.sized_outputs) {
    const Tensor& output = values_[expected.slot].tensor();
    require(expected.describes(output), "an output is {}{}, but {}{} was inferred", output.dtype(),
            output.shape(), expected.dtype, expected.shape);
  }
}

void Executor::run_region(const Region& region, const PlannedStep& planned, const RunContext& context) {
  const std::vector<Slot>& slots = schedule_.nodes[planned.node].outputs;
  std::vector<const OutputBinding*> bindings;
  for (const Slot slot : slots) bindings.push_back(binding_of(slot, context));
  std::vector<Value> results = region.run(arguments_[planned.node].inputs, bindings, context.pool);
  for (size_t i = 0; i < slots.size(); ++i) values_[slots[i]] = std::move(results[i]);
}

const OutputBinding* Executor::binding_of(Slot slot, const RunContext& context) const {
  static const OutputBinding kUnbound;
  const size_t index = std::ranges::find(plan_->outputs, slot, &SizedSlot::slot) - plan_->outputs.begin();
  if (index == plan_->outputs.size()) return nullptr;
  return index < context.outputs.size() ? &context.outputs[index] : &kUnbound;
}

void Executor::allocate_output(const SizedSlot& output, const RunContext& context, Value& value) const {
  const OutputBinding* binding = context.outputs.empty() ? nullptr : binding_of(output.slot, context);
  if (!binding || binding->memory.device() != kHost || !output.describes(binding->memory)) {
    value = buffers_.take(output.dtype, output.shape);
  } else if (value.is_tensor()) {
    value.tensor() = binding->memory;
  } else {
    value = binding->memory;
  }
}

std::vector<Value> Executor::take_outputs(const RunContext& context) {
  std::vector<Value> outputs;
  outputs.reserve(plan_->outputs.size());
  for (const SizedSlot& output : plan_->outputs) outputs.push_back(values_[output.slot]);
  for (const Slot slot : plan_->final_releases) release(values_[slot]);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value& output = outputs[i];
    if (output.is_tensor()) {
      const std::byte* bound = i < context.outputs.size() ? context.outputs[i].memory.bytes() : nullptr;
      if (output.tensor().device() != kHost || (bound && bound == output.tensor().bytes())) continue;
    }
    if (!context.may_share_outputs) {
      output = set_apart(std::move(output));
    } else if (!output.owns_elements()) {
      output = retained(output);
    }
  }
  return outputs;
}

}  // namespace sardonyx
