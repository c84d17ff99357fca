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
  while (need_ != Need::kEverything) {
    if (plan_to_keep(node, inputs, threads)) return;
    need_ = need_ == Need::kShapes ? Need::kShortLists : Need::kEverything;
  }
  const InputFacts known(inputs);
  plan(node, known.pointers, infer_outputs(*node.node->op, known.pointers, node.outputs.size()), threads);
}

bool DeferredStep::still_fits(std::span<const Value* const> inputs, int threads) const {
  const auto matches = [](const Value* input, const SizedSlot& expected) {
    return !input || (input->is_tensor() && expected.describes(input->tensor()));
  };
  const auto is_unchanged = [&](const ShortList& list) {
    const std::span<const int64_t> now = inputs[list.input]->tensor().values<int64_t>();
    return now.data() == list.place && std::equal(now.begin(), now.end(), list.elements.begin());
  };
  return threads == threads_ && std::ranges::equal(inputs, signature_, matches) &&
         std::ranges::all_of(lists_, is_unchanged);
}

bool DeferredStep::plan_to_keep(const ScheduledNode& node, std::span<const Value* const> inputs,
                                int threads) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> pointers(inputs.size());
  signature_.resize(inputs.size());
  lists_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    if (!inputs[i]->is_tensor()) return false;
    const Tensor& tensor = inputs[i]->tensor();
    signature_[i].dtype = tensor.dtype();
    signature_[i].shape = tensor.shape();
    const Fact& loaded = node.node->input(i)->fact;
    pointers[i] = loaded.constant ? &loaded : &facts[i];
    if (loaded.constant) continue;
    if (need_ == Need::kShortLists && tensor.dtype() == DType::kInt64 &&
        tensor.size() <= ShortList::kMostLength) {
      lists_.push_back({.input = i, .place = tensor.data<int64_t>()});
      std::ranges::copy(tensor.values<int64_t>(), lists_.back().elements.begin());
      facts[i] = Fact::of(tensor);
    } else {
      facts[i] = Fact::tensor(tensor.dtype(), to_dims(tensor.shape()));
    }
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
