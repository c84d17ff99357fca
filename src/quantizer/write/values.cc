#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "quantizer/write/forms.h"

namespace sardonyx::quantizer {
namespace {

/// What a Relu or Clip reads, if rounding that gives the same codes. Otherwise the wire itself.
Wire* before_idle_clamp(const Editor& editor, Wire* wire, const Coding& coding) {
  const Node* node = wire->producer();
  if (!node || !(node->is("Relu") || node->is("Clip")) || coding.axis || editor.recipe.keeps_idle_clamps ||
      editor.recipe.values.contains(node->input(0)->name))
    return wire;
  const Range codes = codes_of(coding.zero_points.dtype());
  const auto is_idle = [&](size_t input, double otherwise, float last_code) {
    const Tensor* given = stored_value(editor.scope, node->input(input));
    if (node->input(input) && (!given || given->size() != 1)) return false;
    const Tensor bound = scalar_tensor(DType::kFloat32, given ? to_double(*given) : otherwise);
    return !std::isnan(to_double(bound)) && to_double(encode(bound, coding).codes) == last_code;
  };
  return is_idle(1, node->is("Relu") ? 0 : -INFINITY, codes.least) && is_idle(2, INFINITY, codes.greatest)
             ? node->input(0)
             : wire;
}

void round_value(Editor& editor, Wire* wire, const ValueRecipe& recipe) {
  // A subgraph rounds for itself, since runtimes look for these nodes beside the layer.
  std::vector<Use> uses = wire->uses();
  std::erase_if(uses, [&](const Use& use) {
    return use.input >= own_inputs(*use.node).size() ||
           (!recipe.readers.empty() && !recipe.readers.contains(key_of(*use.node)));
  });
  const bool rounds_output = recipe.readers.empty() && wire->is_graph_output() && wire->producer();
  if (uses.empty() && !rounds_output) return;

  const Tensor* constant = stored_value(editor.scope, wire);
  const auto add_pair = [&] {
    if (constant &&
        (!editor.recipe.keeps_float_constants || recipe.coding.zero_points.dtype() == DType::kInt32)) {
      Wire* codes =
          editor.constant_for(wire, "_quantized", "", [&] { return encode(*constant, recipe.coding).codes; });
      return editor.dequantize(codes, wire, recipe.coding);
    }
    Wire* codes = editor.quantize(wire, recipe.coding);
    editor.graph.set_input(*codes->producer(), 0, before_idle_clamp(editor, wire, recipe.coding));
    return editor.dequantize(codes, wire, recipe.coding);
  };
  Wire* shared = nullptr;
  for (const Use& use : uses) {
    if (!shared || recipe.is_dedicated) shared = add_pair();
    editor.graph.set_input(*use.node, use.input, shared);
  }
  if (!rounds_output) return;
  if (!shared || recipe.is_dedicated) shared = add_pair();
  for (GraphOutput& output : editor.graph.take_outputs()) {
    if (output.wire == wire) output.wire = shared;
    editor.graph.add_output(std::move(output));
  }
}

/// ONNX Runtime merges a pool and the rounding around it into a QLinearAveragePool, and then refuses that
/// node's dilations. So idle ones are dropped. Others get a Sum of one term after the pool, which parts it
/// from the rounding and which, unlike an Identity, is not removed.
void shield_dilations(Editor& editor, Node& pool) {
  std::erase_if(pool.attributes, [](const Attribute& attribute) {
    const auto* steps = std::get_if<Ints>(&attribute.content);
    return attribute.name == "dilations" && steps &&
           std::ranges::all_of(*steps, [](int64_t step) { return step == 1; });
  });
  if (!find_attribute(pool.attributes, "dilations")) return;
  NodeInfo info = clone_info(pool);
  Wire* input = pool.input(0);
  Wire* output = pool.output();
  Wire* pooled = editor.graph.add_wire(output->name + "_pooled");
  editor.graph.erase(pool);
  editor.graph.add_node(std::move(info), {input}, {pooled});
  editor.add_node("Sum", {pooled}, {output});
}

}  // namespace

void round_values(Editor& editor) {
  std::vector<Node*> pools;
  for (Node& node : editor.graph.nodes()) {
    if (node.is("AveragePool")) pools.push_back(&node);
  }
  for (Node* pool : pools) shield_dilations(editor, *pool);
  std::vector<std::pair<Wire*, const ValueRecipe*>> chosen;
  for (Wire& wire : editor.graph.wires()) {
    const auto found = editor.recipe.values.find(wire.name);
    if (found != editor.recipe.values.end() && is_quantizable(&wire))
      chosen.emplace_back(&wire, &found->second);
  }
  for (const auto& [wire, recipe] : chosen) round_value(editor, wire, *recipe);
}

}  // namespace sardonyx::quantizer
