#include "passes/layout/tunable_nodes.h"

#include "base/convert.h"
#include "passes/core/rule.h"
#include "passes/layout/channels_last.h"

namespace sardonyx {
namespace {

/// The portable kernels sum in float32 too.
Wires widen_operands(const Node& node, Builder& builder) {
  const DType dtype = node.input(0)->fact.dtype;
  if (dtype != DType::kFloat16 && dtype != DType::kBFloat16) return {};
  Wires operands = node.inputs();
  for (Wire*& operand : operands) {
    if (!operand) continue;
    operand = operand->constant() ? builder.constant(converted(*operand->constant(), DType::kFloat32))
                                  : builder.cast(operand, DType::kFloat32);
  }
  return {builder.cast(builder.add_copy(node, operands).front(), dtype)};
}

}  // namespace

void make_nodes_tunable(Graph& graph) {
  apply_rules(
      graph, Stage::kLower,
      {{"widen_operands", {"Conv", "ConvTranspose", "MatMul"}, widen_operands}, channels_last_rule()});
}

}  // namespace sardonyx
