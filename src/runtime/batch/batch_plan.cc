#include "runtime/batch/batch_plan.h"

#include <algorithm>
#include <cstring>

#include "runtime/batch/batch.h"
#include "runtime/batch/samples.h"
#include "runtime/batch/split_cost.h"
#include "runtime/device/region.h"
#include "runtime/plan/concrete_facts.h"

namespace sardonyx {
namespace {

bool repeats(const Tensor& whole, const Tensor& part) {
  if (whole.bytes() == part.bytes() && whole.size() == part.size()) return true;
  if (whole.dtype() == DType::kString) return false;
  for (size_t offset = 0; offset < whole.byte_size(); offset += part.byte_size()) {
    if (std::memcmp(whole.bytes() + offset, part.bytes(), part.byte_size()) != 0) return false;
  }
  return true;
}

/// What follows from shapes alone is worked out anew for a part, and may then be something else.
bool has_same_elements(const BatchFacts& facts, Slot slot) {
  const std::optional<Tensor>& whole = facts.whole(slot).constant;
  const std::optional<Tensor>& part = facts.part(slot).constant;
  return whole && part ? repeats(*whole, *part) : !whole && !part;
}

/// Whether the value is cut along its first axis, with a slice for each part.
bool is_sliced(const BatchFacts& facts, Slot slot) {
  return facts.batch_axis(slot) == 0 && facts.part(slot).size() > 0 && has_same_elements(facts, slot);
}

/// A stage may begin or end at any node, so each operand is taken as the whole batch has computed it.
bool may_run_in_parts(const BatchFacts& facts, const ScheduledNode& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Slot slot = node.inputs[i];
    if (slot == kNoSlot || facts.is_target_shape(node, i)) continue;
    if (facts.has_same_shape(slot) ? !has_same_elements(facts, slot) : !is_sliced(facts, slot)) return false;
  }
  const auto is_computed_in_slices = [&](Slot slot) {
    return slot == kNoSlot || (is_sliced(facts, slot) && !facts.whole(slot).constant);
  };
  return std::ranges::all_of(node.outputs, is_computed_in_slices) && facts.keeps_samples_apart(node);
}

void add_stages(const Schedule& schedule, const Assumptions& assumptions, std::span<const Value> inputs,
                BatchPlan& plan) {
  const int threads = plan.whole->threads;
  const ConcreteFacts whole(schedule, plan.whole->signature);
  const std::vector<size_t> nodes = find_live_nodes(schedule, whole);
  const SplitCost cost(schedule, nodes, whole.by_slot());
  const std::optional<int64_t> parts = cost.choose_parts(batch_size(schedule, inputs), threads);
  const StageCutter cutter(schedule, nodes);
  if (!parts || !cutter.makes_all_outputs()) return;
  plan.parts = *parts;

  const std::vector<Value> part_inputs =
      shapes_of_part(schedule, inputs, batch_size(schedule, inputs) / *parts);
  assumptions.check(part_inputs);
  const ConcreteFacts part(schedule, signature_of(part_inputs));
  const BatchFacts slices(whole.by_slot(), *parts, part.by_slot(), 1);
  std::vector<bool> may_split;
  for (const size_t index : nodes) may_split.push_back(may_run_in_parts(slices, schedule.nodes[index]));

  size_t done = 0;
  for (const Stretch stretch : cost.choose_stretches(*parts, may_split)) {
    if (done < stretch.begin) plan.stages.push_back({cutter.plan({done, stretch.begin}, whole, threads)});
    BatchStage& stage = plan.stages.emplace_back(BatchStage{cutter.plan(stretch, part, 1), true});
    for (const Slot slot : stage.plan->inputs) stage.is_sliced.push_back(is_sliced(slices, slot));
    done = stretch.end;
  }
  if (done > 0 && done < nodes.size())
    plan.stages.push_back({cutter.plan({done, nodes.size()}, whole, threads)});
}

}  // namespace

BatchPlan make_batch_plan(const Schedule& schedule, const Assumptions& assumptions,
                          std::shared_ptr<const Plan> whole, std::span<const Value> inputs) {
  BatchPlan plan{std::move(whole)};
  const auto is_on_device = [](const ScheduledNode& node) { return node.node->as<Region>() != nullptr; };
  if (std::ranges::any_of(schedule.nodes, is_on_device)) return plan;
  if (!try_part([&] { add_stages(schedule, assumptions, inputs, plan); })) plan.stages.clear();
  return plan;
}

}  // namespace sardonyx
