#include "quantizer/writer.h"

#include <ranges>
#include <unordered_set>

#include "base/dtype.h"
#include "optimizer/housekeeping.h"
#include "quantizer/float_model.h"
#include "quantizer/write/forms.h"
#include "quantizer/write/opsets.h"

namespace sardonyx::quantizer {
namespace {

/// Of QuantizeLinear and DequantizeLinear. DynamicQuantizeLinear needs the first too.
constexpr int kPlainOpset = 11;
constexpr int kAxisOpset = 13;
constexpr int kNarrowFloatOpset = 19;
constexpr int kBlockOpset = 21;
/// The first with 4-bit tensors.
constexpr int64_t kNibbleIrVersion = 10;

int opset_for(const Coding& coding, DType value_type, const Recipe& recipe) {
  const int bits = bit_width(coding.zero_points.dtype());
  require(bits > 2, "Only MatMulNBits takes codes of {} bits.", bits);
  if (recipe.uses_contributed_operators) return kPlainOpset;
  if (coding.block_size != 0 || bits == 4 || bits == 16) return kBlockOpset;
  if (value_type != DType::kFloat32) return kNarrowFloatOpset;
  return coding.axis ? kAxisOpset : kPlainOpset;
}

/// Also checks that the model has all that the recipe names.
void provide_versions(Model& model, const Recipe& recipe) {
  int opset = recipe.dynamic_operators.empty() ? 0 : kPlainOpset;
  std::unordered_set<std::string> found;
  for (const Layer& layer : find_layers(model)) {
    const auto entry = recipe.layers.find(layer.name);
    if (entry == recipe.layers.end()) continue;
    found.insert(layer.name);
    const auto& [coding, codes] = entry->second.weights;
    const bool is_table = layer.node->is("Gather");
    if (entry->second.form == Form::kBlocks) {
      if (is_table) model.ir_version = std::max(model.ir_version, kNibbleIrVersion);
    } else if (entry->second.form == Form::kQdq || is_table) {
      opset = std::max(opset, opset_for(coding, layer.weights.dtype(), recipe));
    } else {
      opset = std::max(opset, kPlainOpset);
    }
  }
  for (const auto& [name, layer] : recipe.layers) {
    if (!found.contains(name))
      fail(ErrorCode::kInvalidArgument, "The model has no layer that gives '{}'.", name);
  }
  found.clear();
  for (const Scope& scope : scopes_of(model.graph)) {
    for (const Wire& wire : scope.graph.wires()) {
      const auto entry = recipe.values.find(wire.name);
      if (entry == recipe.values.end() || !is_quantizable(&wire)) continue;
      found.insert(wire.name);
      opset = std::max(opset, opset_for(entry->second.coding, wire.fact.dtype, recipe));
    }
  }
  for (const auto& [name, value] : recipe.values) {
    if (!found.contains(name))
      fail(ErrorCode::kInvalidArgument, "The model has no float tensor named '{}'.", name);
  }
  if (opset > 0) raise_opset(model, opset);
}

void tidy(const std::list<Scope>& scopes) {
  for (const Scope& scope : std::views::reverse(scopes)) {
    Graph& graph = scope.graph;
    for (Node& node : graph.nodes()) remove_unused_captures(graph, node);
    graph.sort();
    // Names go to the oldest wires first, and what was replaced must give up its own.
    graph.remove_unused();
    name_new_constants(graph);
    make_node_names_unique(graph, false);
  }
}

}  // namespace

Model apply_recipe(const Model& model, const Recipe& recipe) {
  Model result = clone_model(model);
  provide_versions(result, recipe);
  Editor::Made made;
  for (const auto step : {write_layers, round_values, merge_into_integer_operators}) {
    const std::list<Scope> scopes = scopes_of(result.graph);
    // Inner graphs come first, since a step may drop an outer node that nothing reads, and its subgraphs.
    for (const Scope& scope : std::views::reverse(scopes)) {
      Editor editor(result, recipe, scope, made);
      step(editor);
    }
  }
  tidy(scopes_of(result.graph));
  refresh(result);
  return result;
}

}  // namespace sardonyx::quantizer
