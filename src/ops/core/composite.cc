#include "ops/core/composite.h"

#include "ops/core/inference.h"

namespace sardonyx {

Wire* CompositeOp::Arguments::operator[](size_t index) const {
  require(optional(index) != nullptr, "input {} is required", index);
  return wires_[index];
}

const Dims& CompositeOp::Arguments::shape(size_t index) const {
  const Fact& fact = (*this)[index]->fact;
  if (!fact.shape) throw NotKnownYet{};
  return *fact.shape;
}

void CompositeOp::infer(ShapeContext& context) const {
  Graph graph;
  Wires inputs(context.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!context.has_input(i)) continue;
    inputs[i] = graph.add_wire();
    inputs[i]->fact = context.input(i);
  }
  Builder builder(graph);
  const Wires outputs = expand(builder, {inputs, context.output_count()});
  context.require_outputs_at_most(outputs.size());
  for (size_t i = 0; i < context.output_count(); ++i)
    context.set_output(i, outputs[i] ? outputs[i]->fact : Fact{});
}

void CompositeOp::compute(KernelContext& context) const {
  Graph graph;
  Wires inputs(context.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (context.has_input(i)) inputs[i] = graph.add_constant(context.input(i));
  }
  Builder builder(graph);
  const Wires outputs = expand(builder, {inputs, context.output_count()});
  for (const Node& node : graph.nodes()) {
    const std::vector<Value> values = evaluate_node(node);
    for (size_t i = 0; i < values.size(); ++i) node.output(i)->fact = Fact::of(values[i]);
  }
  for (size_t i = 0; i < context.output_count(); ++i) {
    if (outputs.at(i)) context.set_output(i, outputs[i]->fact.constant.value());
  }
}

}  // namespace sardonyx
