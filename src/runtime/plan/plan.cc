#include "runtime/plan/plan.h"

#include <algorithm>

#include "base/platform/memory.h"
#include "ops/core/inference.h"
#include "runtime/plan/memory_plan.h"
#include "runtime/plan/size_check.h"

namespace sardonyx {
namespace {

// Larger results of shapes alone, such as the mask of a long text, are computed in each run instead of being
// kept with every cached plan.
constexpr int64_t kMostFoldedElements = 32768;

bool is_small(const Fact& fact) {
  return fact.is_sized() && element_count(to_shape(*fact.shape)) <= kMostFoldedElements;
}

/// Uses the kernel that a run would, so that a result's bits do not depend on whether it is small enough to
/// fold.
void compute_now(const ScheduledNode& node, std::span<const Fact* const> arguments,
                 std::vector<Fact>& results) {
  std::vector<Value> inputs(arguments.size());
  std::vector<const Value*> input_pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (arguments[i]) input_pointers[i] = &(inputs[i] = *arguments[i]->constant);
  }
  if (node.is_folded) {
    std::ranges::transform(evaluate(*node.node->op, input_pointers, results.size()), results.begin(),
                           Fact::of);
    return;
  }
  std::vector<Value> outputs(results.size());
  std::vector<Value*> output_pointers(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    output_pointers[i] = &(outputs[i] = Tensor(results[i].dtype, to_shape(*results[i].shape)));
  const Step step = plan_step(node, {arguments, results});
  const std::shared_ptr<void> scratch = step.scratch_bytes ? allocate(step.scratch_bytes) : nullptr;
  KernelContext context(input_pointers, output_pointers, ThreadPool::serial(), nullptr,
                        static_cast<std::byte*>(scratch.get()));
  step.run ? step.run(context) : run_portable(*node.node->op, context);
  std::ranges::transform(outputs, results.begin(), Fact::of);
}

bool has_open_length(const SizedSlot& input) { return std::ranges::count(input.shape, kOpenLength) != 0; }

Fact fact_of(const SizedSlot& input) {
  if (input.dtype == DType::kUndefined) return {};
  Dims shape;
  for (const int64_t length : input.shape) shape.push_back(length == kOpenLength ? Dim::unknown() : length);
  return Fact::tensor(input.dtype, std::move(shape));
}

/// Whether a run will tell a shape rule nothing more about an input than its elements that are data.
bool is_settled(const Fact* fact) {
  return !fact || (fact->is_sized() && (!fact->elements || all_known(*fact->elements)));
}

/// Runs the shape rules on a signature's shapes, and computes what depends on nothing else.
class ConcreteFacts {
 public:
  ConcreteFacts(const Schedule& schedule, const Signature& inputs)
      : schedule_(schedule),
        is_open_(std::ranges::any_of(inputs, has_open_length)),
        facts_(schedule.wires.size()),
        outputs_(schedule.nodes.size()) {
    for (size_t slot = 0; slot < facts_.size(); ++slot) facts_[slot] = &schedule.wires[slot]->fact;
    inputs_.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (schedule.inputs[i] == kNoSlot) continue;
      inputs_[i] = fact_of(inputs[i]);
      facts_[schedule.inputs[i]] = &inputs_[i];
    }
    for (size_t index = 0; index < outputs_.size(); ++index) infer(schedule.nodes[index], outputs_[index]);
  }

  const std::vector<const Fact*>& by_slot() const { return facts_; }
  const std::vector<Fact>& outputs(size_t node) const { return outputs_[node]; }

  bool must_defer(size_t index) const {
    const ScheduledNode& node = schedule_.nodes[index];
    return !node.subprograms.empty() || !std::ranges::all_of(outputs_[index], &Fact::is_sized) ||
           (is_open_ && !std::ranges::all_of(inputs(node), is_settled));
  }

  std::vector<const Fact*> inputs(const ScheduledNode& node) const {
    std::vector<const Fact*> facts(node.inputs.size());
    for (size_t i = 0; i < facts.size(); ++i)
      facts[i] = node.inputs[i] == kNoSlot ? nullptr : facts_[node.inputs[i]];
    return facts;
  }

 private:
  void infer(const ScheduledNode& node, std::vector<Fact>& results) {
    const std::vector<const Fact*> arguments = inputs(node);
    // An open length is a symbol, as on loading, and many results do not depend on it.
    const auto is_usable = [&](const Fact* fact) {
      return !fact || fact->is_sized() || (is_open_ && fact->is_tensor() && !fact->is_blank() && fact->shape);
    };
    try {
      if (std::ranges::all_of(arguments, is_usable) && node.subprograms.empty()) {
        results = infer_outputs(*node.node->op, arguments, node.outputs.size());
        fold(node, arguments, results);
      } else {
        results.resize(node.outputs.size());
      }
    } catch (const Error& error) {
      fail_in_node(*node.node, arguments, error);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Slot slot = node.outputs[i];
      if (slot == kNoSlot) continue;
      const Fact& loaded = schedule_.wires[slot]->fact;
      if (!results[i].is_sized() && loaded.is_sized() && !node.subprograms.empty())
        results[i] = loaded.without_values();
      facts_[slot] = &results[i];
    }
  }

  static void fold(const ScheduledNode& node, std::span<const Fact* const> arguments,
                   std::vector<Fact>& results) {
    const auto is_constant = [](const Fact* fact) { return !fact || fact->constant; };
    if (!std::ranges::all_of(arguments, is_constant) ||
        !(node.is_folded || std::ranges::all_of(results, is_small)))
      return;
    if (std::ranges::all_of(results, [](const Fact& fact) { return fact.constant.has_value(); })) return;
    if (is_pure(*node.node)) compute_now(node, arguments, results);
  }

  const Schedule& schedule_;
  bool is_open_;
  std::vector<const Fact*> facts_;
  std::vector<Fact> inputs_;
  std::vector<std::vector<Fact>> outputs_;
};

/// The nodes that still have to run, in order. Adds the folded values that they read to the plan.
std::vector<size_t> find_live_nodes(const Schedule& schedule, const ConcreteFacts& facts, Plan& plan) {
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
      if (slot != kNoSlot && is_read[slot])
        plan.constants.emplace_back(slot, *facts.by_slot()[slot]->constant);
    }
  }
  std::ranges::reverse(live);
  return live;
}

void add_steps(const Schedule& schedule, const ConcreteFacts& facts, std::span<const size_t> live,
               Plan& plan) {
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
  for (const Slot slot : schedule.outputs) {
    const Fact& fact = *facts.by_slot()[slot];
    plan.outputs.push_back(fact.is_sized() ? SizedSlot{slot, fact.dtype, to_shape(*fact.shape)}
                                           : SizedSlot{slot});
  }
  plan_memory(schedule, facts.by_slot(), places, plan);
}

}  // namespace

bool Plan::fits(std::span<const Value> inputs, int thread_count) const {
  const auto matches = [](const Value& value, const SizedSlot& expected) {
    if (!value.is_tensor()) return expected.dtype == DType::kUndefined;
    return expected.describes(value.tensor());
  };
  return thread_count == threads && std::ranges::equal(inputs, signature, matches);
}

Plan make_plan(const Schedule& schedule, std::span<const Value> inputs, int threads) {
  Plan plan;
  plan.threads = threads;
  for (const Value& input : inputs) {
    plan.signature.push_back(
        input.is_tensor() ? SizedSlot{kNoSlot, input.tensor().dtype(), input.tensor().shape()} : SizedSlot{});
  }
  const ConcreteFacts facts(schedule, plan.signature);
  add_steps(schedule, facts, find_live_nodes(schedule, facts, plan), plan);
  return plan;
}

Plan make_open_plan(const Schedule& schedule, const Signature& signature, int threads) {
  // A deferred node costs somewhat more than a planned one and its planning together.
  constexpr int64_t kLeastNodesPerDeferred = 2;
  try {
    Plan plan{signature, threads};
    const ConcreteFacts facts(schedule, signature);
    const std::vector<size_t> live = find_live_nodes(schedule, facts, plan);
    const int64_t deferred = std::ranges::count_if(live, [&](size_t node) { return facts.must_defer(node); });
    if (deferred * kLeastNodesPerDeferred <= std::ssize(live)) {
      add_steps(schedule, facts, live, plan);
      return plan;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an exact plan names the fault, with real shapes.
  }
  return {signature, threads};
}

}  // namespace sardonyx
