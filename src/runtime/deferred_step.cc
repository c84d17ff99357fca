#include "runtime/deferred_step.h"

#include <algorithm>

#include "runtime/plan/size_check.h"

namespace sardonyx {

InputFacts::InputFacts(std::span<const Value* const> inputs) : facts(inputs.size()), pointers(inputs.size()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) pointers[i] = &(facts[i] = Fact::of(*inputs[i]));
  }
}

void DeferredStep::fit(const ScheduledNode& node, std::span<const Value* const> inputs, int threads) {
  // Only its subgraphs can size such a node's outputs, so its kernel checks the inputs itself.
  if (!node.subprograms.empty()) {
    step_.description = "portable";
    outputs_.resize(node.outputs.size());
    return;
  }
  if (still_fits(inputs, threads)) return;
  threads_ = 0;
  if (!needs_more_than_shapes_ && plan_from_shapes(node, inputs, threads)) return;
  needs_more_than_shapes_ = true;
  const InputFacts known(inputs);
  plan(node, known.pointers, infer_outputs(*node.node->op, known.pointers, node.outputs.size()), threads);
}

bool DeferredStep::still_fits(std::span<const Value* const> inputs, int threads) const {
  const auto matches = [](const Value* input, const SizedSlot& expected) {
    return !input || (input->is_tensor() && expected.describes(input->tensor()));
  };
  return threads == threads_ && std::ranges::equal(inputs, signature_, matches);
}

bool DeferredStep::plan_from_shapes(const ScheduledNode& node, std::span<const Value* const> inputs,
                                    int threads) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> pointers(inputs.size());
  signature_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    if (!inputs[i]->is_tensor()) return false;
    const Tensor& tensor = inputs[i]->tensor();
    signature_[i].dtype = tensor.dtype();
    signature_[i].shape = tensor.shape();
    const Fact& loaded = node.node->input(i)->fact;
    pointers[i] =
        loaded.constant ? &loaded : &(facts[i] = Fact::tensor(tensor.dtype(), to_dims(tensor.shape())));
  }
  const std::vector<Fact> outputs = infer_outputs(*node.node->op, pointers, node.outputs.size());
  if (!std::ranges::all_of(outputs, &Fact::is_sized)) return false;
  try {
    plan(node, pointers, outputs, threads);
  } catch (const NotKnownYet&) {
    return false;
  }
  threads_ = threads;
  return true;
}

void DeferredStep::plan(const ScheduledNode& node, std::span<const Fact* const> inputs,
                        std::span<const Fact> outputs, int threads) {
  check_results_can_exist(*node.node, outputs);
  step_ = std::ranges::all_of(outputs, &Fact::is_sized) ? plan_step(node, {inputs, outputs, threads})
                                                        : Step{"portable"};
  outputs_.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Fact& output = outputs[i];
    outputs_[i] =
        output.is_sized() ? SizedSlot{node.outputs[i], output.dtype, to_shape(*output.shape)} : SizedSlot{};
  }
}

}  // namespace sardonyx
