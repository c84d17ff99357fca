#include "runtime/plan/concrete_facts.h"

#include <algorithm>

#include "base/platform/memory.h"
#include "ops/core/inference.h"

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

void fold(const ScheduledNode& node, std::span<const Fact* const> arguments, std::vector<Fact>& results) {
  const auto is_constant = [](const Fact* fact) { return !fact || fact->constant; };
  if (!std::ranges::all_of(arguments, is_constant) ||
      !(node.is_folded || std::ranges::all_of(results, is_small)))
    return;
  if (std::ranges::all_of(results, [](const Fact& fact) { return fact.constant.has_value(); })) return;
  if (is_pure(*node.node)) compute_now(node, arguments, results);
}

}  // namespace

ConcreteFacts::ConcreteFacts(const Schedule& schedule, const Signature& inputs,
                             std::span<const size_t> states_in_place)
    : schedule_(schedule),
      is_open_(std::ranges::any_of(inputs, has_open_length)),
      facts_(schedule.wires.size()),
      outputs_(schedule.nodes.size()),
      earlier_states_(states_in_place.empty() ? 0 : facts_.size(), kNoSlot) {
  for (const size_t index : states_in_place) {
    const GraphState& state = schedule.states[index];
    earlier_states_[schedule.outputs[state.output]] = schedule.inputs[state.input];
  }
  for (size_t slot = 0; slot < facts_.size(); ++slot) facts_[slot] = &schedule.wires[slot]->fact;
  inputs_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (schedule.inputs[i] == kNoSlot) continue;
    inputs_[i] = fact_of(inputs[i]);
    facts_[schedule.inputs[i]] = &inputs_[i];
  }
  for (size_t index = 0; index < outputs_.size(); ++index) infer(schedule.nodes[index], outputs_[index]);
}

bool ConcreteFacts::must_defer(size_t index) const {
  const ScheduledNode& node = schedule_.nodes[index];
  if (!node.subprograms.empty() || !std::ranges::all_of(outputs_[index], &Fact::is_sized)) return true;
  if (!is_open_) return false;
  // The kernel of a state checks for itself that the lengths which it is told fit.
  const auto is_sized = [](const Fact* fact) { return !fact || fact->is_sized(); };
  const bool is_in_place = std::ranges::any_of(node.outputs, [&](Slot slot) { return state_before(slot); });
  return !std::ranges::all_of(inputs(node), is_in_place ? +is_sized : is_settled);
}

const Fact* ConcreteFacts::state_before(Slot slot) const {
  if (slot == kNoSlot || earlier_states_.empty() || earlier_states_[slot] == kNoSlot) return nullptr;
  return facts_[earlier_states_[slot]];
}

std::vector<const Fact*> ConcreteFacts::inputs(const ScheduledNode& node) const {
  std::vector<const Fact*> facts(node.inputs.size());
  for (size_t i = 0; i < facts.size(); ++i)
    facts[i] = node.inputs[i] == kNoSlot ? nullptr : facts_[node.inputs[i]];
  return facts;
}

void ConcreteFacts::infer(const ScheduledNode& node, std::vector<Fact>& results) {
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
    // Any other shape than its memory's would be an error, so a cache needs no new plan as it fills.
    if (const Fact* state = state_before(slot); state && !results[i].is_sized()) results[i] = *state;
    facts_[slot] = &results[i];
  }
}

}  // namespace sardonyx
