#include "observers/value_watcher.h"

#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/op.h"
#include "ops/shape/transpose.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

bool repeats_subgraph(const Node& node) { return !node.is("If") && !node.subgraphs().empty(); }

std::vector<Alias> names_of(const Wire& wire) {
  Wire names;
  const auto add = [&](const Wire& source, const Ints& perm) {
    Wire copy;
    copy.name = source.name;
    copy.aliases = source.aliases;
    move_names(copy, names, perm);
  };
  add(wire, {});
  // A transposition that a pass has added is no node of the file, so its result counts as made here.
  for (const Use& use : wire.uses()) {
    if (use.node->is("Transpose") && !use.node->origins.empty() && wire.fact.shape)
      add(*use.node->output(), use.node->as<Transpose>()->perm(wire.fact.shape->size()));
  }
  return std::move(names.aliases);
}

std::vector<std::string> input_names_of(const Node& node) {
  std::vector<std::string> names;
  std::vector<const Wire*> inputs(node.inputs().begin(), node.inputs().end());
  std::unordered_set<const Wire*> visited;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Wire* input = inputs[i];
    if (!input || !(input->producer() || input->is_graph_input()) || !visited.insert(input).second) continue;
    std::vector<Alias> aliases = names_of(*input);
    for (Alias& alias : aliases) names.push_back(std::move(alias.name));
    if (aliases.empty() && input->producer())
      inputs.insert(inputs.end(), input->producer()->inputs().begin(), input->producer()->inputs().end());
  }
  return names;
}

/// A device's region is not deterministic only so that nothing folds it.
bool draws_numbers(const Node& node) { return !node.op->is_deterministic() && !node.is("Region"); }

}  // namespace

void ValueWatcher::before_step(const StepRecord& step) {
  // Planning has made some nodes' results without a step, such as a Concat that its producers write into.
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Wire* wire = step.node.input(i);
    if (wire && wire->producer() && !made_by_steps_.contains(wire)) show(*wire, *step.inputs[i], false);
  }
  enclosing_loops_ += repeats_subgraph(step.node) ? 1 : 0;
}

void ValueWatcher::after_step(const StepRecord& step) {
  enclosing_loops_ -= repeats_subgraph(step.node) ? 1 : 0;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Wire* wire = step.node.output(i);
    if (!wire) continue;
    made_by_steps_.insert(wire);
    if (!step.outputs[i]->is_tensor()) continue;
    Tensor stored = step.outputs[i]->tensor();
    const Strided dense{0, strides_of(stored.shape())};
    Strided actual = dense;
    Tensor value = stored;
    if (i == 0 && step.output_pitch != 0 && stored.size() > 0) {
      Shape whole = stored.shape();
      whole.back() = step.output_pitch;
      actual.strides = strides_of(whole);
      value = Tensor(stored.dtype(), stored.shape());
      stored =
          Tensor(value.dtype(), {element_count(whole) - whole.back() + value.shape().back()}, stored.bytes());
      copy_strided(value.shape(), stored, actual, value, dense);
    }
    const std::optional<Tensor> replacement = show(*wire, value, !step.is_view && enclosing_loops_ == 0);
    if (!replacement) continue;
    if (step.owns_outputs) {
      copy_strided(value.shape(), *replacement, dense, stored, actual);
    } else {
      *step.outputs[i] = replacement->clone();
    }
  }
}

std::optional<Tensor> ValueWatcher::show(const Wire& wire, const Value& value, bool is_replaceable) {
  if (!value.is_tensor() || value.tensor().device() != kHost || wire.producer()->is("Constant"))
    return std::nullopt;
  const Tensor& tensor = value.tensor();
  const Node& node = *wire.producer();
  std::optional<Tensor> replacement;
  const std::vector<Alias> aliases = names_of(wire);
  std::vector<std::string> names(aliases.size());
  std::ranges::transform(aliases, names.begin(), &Alias::name);
  for (const auto& [name, perm] : aliases) {
    const Ints order = perm.empty() ? iota(tensor.rank()) : perm;
    const auto read = [&] {
      const Tensor logical = std::ranges::is_sorted(order) ? tensor : transposed(tensor, order);
      return logical.bytes() == tensor.bytes() ? logical.clone() : logical;
    };
    const std::optional<Tensor> given =
        visitor_({name, names, read, node.label(), node.op_type, origins_of(node), input_names_of(node),
                  is_replaceable, draws_numbers(node), tensor.size()});
    if (given && is_replaceable && given->shape() == permuted(tensor.shape(), order))
      replacement = converted(transposed(*given, inverse_permutation(order)), tensor.dtype());
  }
  return replacement;
}

}  // namespace sardonyx
