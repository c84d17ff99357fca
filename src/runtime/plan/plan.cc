#include "runtime/plan/plan.h"

#include <algorithm>

#include "runtime/plan/concrete_facts.h"
#include "runtime/plan/memory_plan.h"
#include "runtime/plan/size_check.h"

namespace sardonyx {

std::vector<size_t> find_live_nodes(const Schedule& schedule, const ConcreteFacts& facts, Plan* plan) {
  std::vector<bool> is_read(schedule.wires.size());
  for (const Slot slot : schedule.outputs) is_read[slot] = true;
  std::vector<size_t> live;
  for (size_t index = schedule.nodes.size(); index-- > 0;) {
    const ScheduledNode& node = schedule.nodes[index];
    const auto must_run = [&](Slot slot) {
      return slot != kNoSlot && is_read[slot] && !facts.by_slot()[slot]->constant;
    };
    if (std::ranges::any_of(node.outputs, must_run)) {
      live.push_back(index);
      for (const Slot slot : node.inputs) {
        if (slot != kNoSlot) is_read[slot] = true;
      }
      continue;
    }
    for (const Slot slot : node.outputs) {
      if (plan && slot != kNoSlot && is_read[slot])
        plan->constants.emplace_back(slot, *facts.by_slot()[slot]->constant);
    }
  }
  std::ranges::reverse(live);
  return live;
}

void add_steps(const Schedule& schedule, const ConcreteFacts& facts, std::span<const size_t> live,
               std::span<const Slot> outputs, Plan& plan) {
  for (const size_t index : live) {
    if (!schedule.is_for_device) check_results_can_exist(*schedule.nodes[index].node, facts.outputs(index));
  }
  const ConcatPlaces places = find_concat_places(schedule, live, facts.by_slot());
  plan.steps.reserve(live.size());
  for (const size_t index : live) {
    const ScheduledNode& node = schedule.nodes[index];
    PlannedStep& planned = plan.steps.emplace_back(PlannedStep{PlannedStep::Mode::kDeferred, index});
    if (facts.must_defer(index)) continue;
    const std::vector<const Fact*> arguments = facts.inputs(node);
    const auto place = places.find(node.outputs.front());
    try {
      planned.step = plan_step(node, {arguments, facts.outputs(index), plan.threads,
                                      place == places.end() ? 0 : place->second.pitch});
      planned.mode = planned.step.is_view ? PlannedStep::Mode::kView : PlannedStep::Mode::kKernel;
    } catch (
        const NotKnownYet&) {  // NOLINT(bugprone-empty-catch): the kernel needs values, so it stays deferred.
    } catch (const Error& error) {
      fail_in_node(*node.node, arguments, error);
    }
  }
  for (const Slot slot : outputs) {
    const Fact& fact = *facts.by_slot()[slot];
    plan.outputs.push_back(fact.is_sized() ? SizedSlot{slot, fact.dtype, to_shape(*fact.shape)}
                                           : SizedSlot{slot});
  }
  plan_memory(schedule, facts.by_slot(), places, plan);
}

bool Plan::fits(std::span<const Value> inputs, int thread_count) const {
  const auto matches = [](const Value& value, const SizedSlot& expected) {
    if (!value.is_tensor()) return expected.dtype == DType::kUndefined;
    return expected.describes(value.tensor());
  };
  return thread_count == threads && std::ranges::equal(inputs, signature, matches);
}

Signature signature_of(std::span<const Value> inputs) {
  Signature signature;
  for (const Value& input : inputs) {
    signature.push_back(input.is_tensor() ? SizedSlot{kNoSlot, input.tensor().dtype(), input.tensor().shape()}
                                          : SizedSlot{});
  }
  return signature;
}

Plan make_plan(const Schedule& schedule, std::span<const Value> inputs, int threads,
               const std::vector<size_t>& states_in_place) {
  Plan plan{.signature = signature_of(inputs),
            .threads = threads,
            .states_in_place = states_in_place,
            .inputs = schedule.inputs};
  const ConcreteFacts facts(schedule, plan.signature);
  add_steps(schedule, facts, find_live_nodes(schedule, facts, &plan), schedule.outputs, plan);
  return plan;
}

Plan make_open_plan(const Schedule& schedule, const Signature& signature, int threads,
                    const std::vector<size_t>& states_in_place) {
  // A deferred node costs somewhat more than a planned one and its planning together.
  constexpr int64_t kLeastNodesPerDeferred = 2;
  try {
    Plan plan{.signature = signature,
              .threads = threads,
              .states_in_place = states_in_place,
              .inputs = schedule.inputs};
    const ConcreteFacts facts(schedule, signature, states_in_place);
    const std::vector<size_t> live = find_live_nodes(schedule, facts, &plan);
    const int64_t deferred = std::ranges::count_if(live, [&](size_t node) { return facts.must_defer(node); });
    if (deferred * kLeastNodesPerDeferred <= std::ssize(live)) {
      add_steps(schedule, facts, live, schedule.outputs, plan);
      return plan;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an exact plan names the fault, with real shapes.
  }
  return {signature, threads, states_in_place};
}

}  // namespace sardonyx
