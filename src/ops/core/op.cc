#include "ops/core/op.h"

#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "base/rank_limit.h"

namespace sardonyx {
namespace {

DType widened(DType dtype, Op::Widening widening) {
  if (widening == Op::Widening::kNone) return dtype;
  if (is_float(dtype) && bit_width(dtype) < 32) return DType::kFloat32;
  const bool widens =
      widening == Op::Widening::kFloatsAndIntegers && is_integer(dtype) && bit_width(dtype) < 64;
  return widens ? DType::kInt64 : dtype;
}

bool needs_widening(const KernelContext& context, Op::Widening widening) {
  if (widening == Op::Widening::kNone) return false;
  const auto is_narrow = [&](const Tensor& tensor) {
    return widened(tensor.dtype(), widening) != tensor.dtype();
  };
  for (size_t i = 0; i < context.input_count(); ++i) {
    if (context.has_input(i) && is_narrow(context.input(i))) return true;
  }
  for (size_t i = 0; i < context.output_count(); ++i) {
    if (context.is_allocated(i) && is_narrow(context.output(i))) return true;
  }
  return false;
}

void run_widened(const Op& op, KernelContext& context) {
  std::vector<Value> inputs(context.input_count());
  std::vector<Fact> facts(inputs.size());
  std::vector<const Value*> input_pointers(inputs.size());
  std::vector<const Fact*> fact_pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!context.has_input(i)) continue;
    inputs[i] = converted(context.input(i), widened(context.input(i).dtype(), op.widening()));
    facts[i] = Fact::of(context.input(i));
    input_pointers[i] = &inputs[i];
    fact_pointers[i] = &facts[i];
  }
  std::vector<Value> outputs(context.output_count());
  std::vector<Value*> output_pointers(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (context.has_output(i)) output_pointers[i] = &outputs[i];
    if (!context.is_allocated(i)) continue;
    const Tensor& output = context.output(i);
    const DType wide = widened(output.dtype(), op.widening());
    outputs[i] = wide == output.dtype() ? output : Tensor(wide, output.shape());
  }

  KernelContext wide_context(input_pointers, output_pointers, context.pool());
  op.compute(wide_context);

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (context.is_allocated(i)) {
      if (outputs[i].tensor().dtype() != context.output(i).dtype())
        convert_into(outputs[i].tensor(), context.output(i));
    } else if (context.has_output(i)) {
      const DType dtype = infer_outputs(op, fact_pointers, outputs.size())[i].dtype;
      context.set_output(i, outputs[i].is_tensor() ? converted(outputs[i].tensor(), dtype) : outputs[i]);
    }
  }
}

bool has_nothing_to_write(const KernelContext& context) {
  for (size_t i = 0; i < context.output_count(); ++i) {
    if (context.has_output(i) && !(context.is_allocated(i) && context.output(i).size() == 0)) return false;
  }
  return true;
}

/// Shape rules take an overflowing product for an unknown one, so they let such a shape pass.
void check_size_limit(const Fact& fact) {
  if (!fact.is_sized()) return;
  // Planning meets every shape of every node, so the usual ones are spared a copy.
  double bound = 1;
  for (const Dim& length : *fact.shape) bound *= std::max(static_cast<double>(length.value()), 1.0);
  if (bound > 0x1p32) element_count(to_shape(*fact.shape));
}

/// Turns elements that are all known into a constant, so that rules have one thing to ask for.
void settle_elements(Fact& fact) {
  if (!fact.elements || !all_known(*fact.elements) || !fact.is_sized()) return;
  fact.constant = converted(Tensor::of(to_shape(*fact.shape), to_shape(*fact.elements)), fact.dtype);
  fact.elements.reset();
}

}  // namespace

void ViewOp::compute(KernelContext& context) const {
  copy_elements(context.input(0), 0, context.output(), 0, context.output().size());
}

std::vector<Fact> infer_outputs(const Op& op, std::span<const Fact* const> inputs, size_t output_count,
                                SubgraphInference* subgraphs) {
  // A type that the file declares has passed no shape rule.
  for (const Fact* input : inputs) {
    if (input) check_size_limit(*input);
  }
  const bool has_tensor = !inputs.empty() && inputs[0] && inputs[0]->is_tensor();
  std::vector<Fact> outputs(output_count, Fact::tensor(has_tensor ? inputs[0]->dtype : DType::kUndefined));
  ShapeContext context(inputs, outputs, subgraphs);
  try {
    op.infer(context);
    if (op.is_view()) context.set_elements(0, context.input(0).elements);
  } catch (const NotKnownYet&) {  // NOLINT(bugprone-empty-catch): what the rule has set so far stands.
  }
  for (Fact& output : outputs) {
    if (output.shape) check_rank_limit(output.shape->size());
    check_size_limit(output);
    settle_elements(output);
  }
  return outputs;
}

void run_portable(const Op& op, KernelContext& context) {
  if (has_nothing_to_write(context)) return;
  if (needs_widening(context, op.widening())) {
    run_widened(op, context);
  } else {
    op.compute(context);
  }
}

std::vector<Value> evaluate(const Op& op, std::span<const Value* const> inputs, size_t output_count,
                            ThreadPool& pool) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> fact_pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) fact_pointers[i] = &(facts[i] = Fact::of(*inputs[i]));
  }
  std::vector<Value> outputs;
  outputs.reserve(output_count);
  std::vector<Value*> output_pointers;
  for (const Fact& fact : infer_outputs(op, fact_pointers, output_count)) {
    outputs.emplace_back(fact.is_sized() ? Tensor(fact.dtype, to_shape(*fact.shape)) : Tensor());
    output_pointers.push_back(&outputs.back());
  }
  KernelContext context(inputs, output_pointers, pool);
  run_portable(op, context);
  return outputs;
}

}  // namespace sardonyx
