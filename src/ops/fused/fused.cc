#include "ops/fused/fused.h"

namespace sardonyx {
namespace {

template <class T>
std::vector<const T*> arguments_of(const Fused::Term& term, const std::vector<const T*>& values) {
  std::vector<const T*> arguments;
  arguments.reserve(term.arguments.size());
  for (const int value : term.arguments)
    arguments.push_back(value == Fused::kOmitted ? nullptr : values[value]);
  return arguments;
}

}  // namespace

Fused Fused::of(const Node& node) {
  if (const auto* fused = node.as<Fused>()) return *fused;
  Fused single;
  Term& term = single.terms.emplace_back(Term{node.op});
  for (const Wire* input : node.inputs()) {
    term.arguments.push_back(input ? single.input_count : kOmitted);
    ++single.input_count;
  }
  single.outputs = {single.result_of(0)};
  return single;
}

void Fused::infer(ShapeContext& context) const {
  std::vector<const Fact*> values(input_count);
  for (int i = 0; i < input_count; ++i) values[i] = context.has_input(i) ? &context.input(i) : nullptr;
  std::vector<Fact> results(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    results[i] = std::move(infer_outputs(*terms[i].op, arguments_of(terms[i], values), 1).front());
    values.push_back(&results[i]);
    if (!is_uniform || !results[0].shape || !results[i].shape) continue;
    require(may_equal(*results[0].shape, *results[i].shape), "the shapes {} and {} were inferred to be equal",
            *results[0].shape, *results[i].shape);
  }
  for (size_t i = 0; i < outputs.size(); ++i) context.set_output(i, *values[outputs[i]]);
  if (has_workspace) context.set_output(outputs.size(), results.front());
}

void Fused::compute(KernelContext& context) const {
  std::vector<const Value*> values(input_count);
  for (int i = 0; i < input_count; ++i) values[i] = context.has_input(i) ? &context.input_value(i) : nullptr;
  std::vector<Value> results(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    results[i] = std::move(evaluate(*terms[i].op, arguments_of(terms[i], values), 1, context.pool()).front());
    values.push_back(&results[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) context.set_output(i, *values[outputs[i]]);
  if (has_workspace) context.set_output(outputs.size(), results.front());
}

}  // namespace sardonyx
