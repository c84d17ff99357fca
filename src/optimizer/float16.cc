#include "optimizer/float16.h"

#include <algorithm>

#include "base/text.h"
#include "ops/core/builder.h"
#include "passes/core/arguments.h"
#include "passes/precision/lower.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

/// ONNX Runtime 1.32 crashes on loading a product that reads a float16 Transpose of the first axis.
bool crashes_peer(const Node& node) {
  const Ints perm = node.is("Transpose") ? attribute_or(node, "perm", Ints{}) : Ints{};
  return perm.size() > 2 && perm.front() != 0 &&
         std::ranges::any_of(node.output()->uses(), [](const Use& use) { return use.node->is("MatMul"); });
}

bool is_float32_tensor(const std::optional<Fact>& declared) {
  return declared && declared->is_tensor() && declared->dtype == DType::kFloat32;
}

void narrow_input(Graph& graph, int opset, Wire* input) {
  input->fact.dtype = input->declared->dtype = DType::kFloat16;
  Wire* wide = Builder(graph, nullptr, opset).cast(input, DType::kFloat32);
  wide->name = format_text("{}_{}", input->name, DType::kFloat32);
  for (const Use use : std::vector(input->uses())) {
    if (use.node == wide->producer()) continue;
    if (use.node->is("Cast") && use.node->output()->fact.dtype == DType::kFloat16) {
      graph.replace_uses(use.node->output(), input);
    } else {
      graph.set_input(*use.node, use.input, wide);
    }
  }
}

}  // namespace

void convert_to_float16(Graph& graph, FunctionRef<bool(const Node&)> may_convert) {
  const auto may_lower = [&](const Node& node) {
    return !node.is_sealed && standard_allows(node, DType::kFloat16) && !crashes_peer(node) &&
           may_convert(node);
  };
  lower_precision(graph, DType::kFloat16, may_lower, Masks::kKeep);
}

void narrow_ports_to_float16(Graph& graph, int opset, const std::set<std::string>& kept) {
  for (Wire* input : graph.inputs()) {
    if (is_float32_tensor(input->declared) && !input->default_value && !kept.contains(input->name))
      narrow_input(graph, opset, input);
  }
  for (GraphOutput& output : graph.take_outputs()) {
    if (is_float32_tensor(output.declared)) {
      // An output that is an input has its name, and so its type.
      const bool is_input = output.wire->is_graph_input() && output.wire->name == output.name;
      const bool is_kept = is_input ? output.wire->fact.dtype == DType::kFloat32 : kept.contains(output.name);
      const DType dtype = output.declared->dtype = is_kept ? DType::kFloat32 : DType::kFloat16;
      const Node* cast = output.wire->producer();
      if (!is_kept && cast && cast->is("Cast") && cast->input(0)->fact.dtype == dtype)
        output.wire = cast->input(0);
      output.wire = Builder(graph, nullptr, opset).cast(output.wire, dtype);
    }
    graph.add_output(std::move(output));
  }
  graph.sort();
  graph.remove_unused();
}

}  // namespace sardonyx
