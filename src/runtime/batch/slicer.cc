#include "runtime/batch/slicer.h"

#include <algorithm>

#include "base/text.h"

namespace sardonyx {

std::shared_ptr<const SlicePlan> Slicer::plan_for(std::span<const Value> inputs, const RunContext& context) {
  if (!context.may_split_batch || context.observer || batch_size(schedule_, inputs) < 2) return nullptr;
  const int threads = context.pool.threads();
  const auto make = [&] {
    SlicePlan plan = make_slice_plan(schedule_, estimate_, assumptions_, inputs, threads, options_.bytes);
    if (options_.report && !plan.verdict.empty())
      options_.report(format_text("A batch of {} {}.", plan.total, plan.verdict));
    return plan;
  };
  std::shared_ptr<const SlicePlan> plan =
      plans_.find_or_make([&](const SlicePlan& kept) { return kept.key.fits(inputs, threads); }, make);
  return plan->samples == 0 ? nullptr : plan;
}

std::vector<Value> Slicer::run(const SlicePlan& plan, std::span<const Value> inputs,
                               const RunContext& context, RunSlice run_slice) const {
  std::vector<Value> outputs(plan.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OutputBinding* binding = i < context.outputs.size() ? &context.outputs[i] : nullptr;
    if (plan.output_axes[i])
      outputs[i] = output_memory(binding, plan.outputs[i].dtype, plan.outputs[i].shape, buffers_);
  }
  std::vector<Value> own_inputs(inputs.begin(), inputs.end());
  std::vector<OutputBinding> places(outputs.size());
  RunContext own_context = context;
  own_context.outputs = places;
  for (int64_t first = 0; first < plan.total; first += plan.samples) {
    const SampleRange slice{first, std::min(plan.samples, plan.total - first), plan.total};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto axis = plan.input_axes[i]) own_inputs[i] = slice.take(inputs[i].tensor(), *axis);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto axis = plan.output_axes[i];
          axis && SampleRange::are_adjacent(outputs[i].tensor(), *axis))
        places[i].memory = slice.take(outputs[i].tensor(), *axis);
    }
    std::vector<Value> results = run_slice(own_inputs, own_context);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto axis = plan.output_axes[i]) {
        slice.put(results[i].tensor(), outputs[i].tensor(), *axis);
      } else {
        outputs[i] = std::move(results[i]);
      }
    }
  }
  return outputs;
}

}  // namespace sardonyx
