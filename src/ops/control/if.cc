#include "ops/control/if.h"

#include "ops/control/subgraph.h"
#include "ops/core/registry.h"

namespace sardonyx {

void If::infer(ShapeContext& context) const {
  forget_outputs(context);
  std::vector<Fact> captures;
  append_inputs(context, 1, captures);
  const std::vector<Fact> if_true = context.infer_subgraph(then_branch, captures);
  const std::vector<Fact> if_false = context.infer_subgraph(else_branch, captures);
  require(if_true.size() == context.output_count() && if_false.size() == context.output_count(),
          "the node has {} outputs, but its branches give {} and {}", context.output_count(), if_true.size(),
          if_false.size());
  const std::optional<Tensor>& condition = context.input(0).constant;
  for (size_t i = 0; i < if_true.size(); ++i) {
    Fact fact = either(if_true[i], if_false[i]);
    if (condition && fact.is_tensor()) {
      const Fact& taken = is_true(*condition) ? if_true[i] : if_false[i];
      if (taken.shape) fact = taken;
    }
    context.set_output(i, std::move(fact));
  }
}

void If::compute(KernelContext& context) const {
  std::vector<Value> captures;
  append_inputs(context, 1, captures);
  set_outputs(context, context.run_subgraph(is_true(context.input(0)) ? then_branch : else_branch, captures));
}

namespace {

const OpRegistration kRegistration{{"If", make_op<If>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
