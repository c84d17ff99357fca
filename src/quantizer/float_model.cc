#include "quantizer/float_model.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "onnx/functions.h"
#include "ops/core/folding.h"
#include "ops/core/registry.h"
#include "optimizer/interface.h"
#include "optimizer/lenient_inference.h"
#include "optimizer/misread_shapes.h"
#include "optimizer/runner.h"
#include "passes/core/arguments.h"
#include "session/model_interface.h"
#include "session/read_model.h"

namespace sardonyx::quantizer {
namespace {

bool is_weight_of(const Node& node, size_t input) {
  if (node.is("Gather")) return input == 0;
  if (node.is("LSTM")) return input == 1 || input == 2;
  const bool is_layer = node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm") || node.is("MatMul") ||
                        (node.domain == kMicrosoftDomain && node.op_type == "Attention");
  return is_layer && input > 0;
}

/// A weight that a feed could override could not be stored as codes.
void freeze_weights(Model& model) {
  for (const Scope& scope : scopes_of(model.graph)) {
    for (const Node& node : scope.graph.nodes()) {
      for (size_t i = 0; i < own_inputs(node).size(); ++i) {
        // Before IR 4, every initializer had to be an input.
        if (!node.input(i) || !(model.ir_version < 4 || is_weight_of(node, i))) continue;
        const auto [home, wire] = origin_of(scope, node.input(i));
        if (!wire->is_graph_input() || !wire->default_value) continue;
        if (model.ir_version < 4 || is_float(wire->default_value->dtype()))
          home->graph.freeze_input(wire, *wire->default_value);
      }
    }
  }
  model.ir_version = std::max<int64_t>(model.ir_version, 4);
}

/// Exporters write weights as Constant nodes, and equal weights as an Identity of one of them.
void store_weights(Graph& main) {
  for (const Scope& scope : scopes_of(main)) {
    for (auto next = scope.graph.nodes().begin(); next != scope.graph.nodes().end();) {
      Node& node = *next++;
      Wire* result = node.output();
      if (!is_quantizable(result) || result->is_graph_output()) continue;
      if (node.is("Constant") && result->constant()) {
        scope.graph.erase(node);
      } else if (node.is("Identity") && stored_value(scope, node.input(0))) {
        scope.graph.replace_uses(result, node.input(0));
        scope.graph.erase(node);
      }
    }
  }
}

void name_values(Graph& main) {
  const std::list<Scope> scopes = scopes_of(main);
  std::unordered_set<std::string> taken;
  std::unordered_set<const Wire*> named;
  for (const Wire* wire : main.inputs()) {
    taken.insert(wire->name);
    named.insert(wire);
  }
  for (const GraphOutput& output : main.outputs()) {
    if (taken.insert(output.name).second && named.insert(output.wire).second) output.wire->name = output.name;
  }
  Wires nameless;
  for (const Scope& scope : scopes) {
    // Operators such as BeamSearch know their subgraphs' inputs by name.
    const bool keeps_inputs = scope.owner && !scope.owner->domain.empty();
    for (Wire& wire : scope.graph.wires()) {
      if (named.contains(&wire) || origin_of(scope, &wire).wire != &wire) continue;
      if (wire.name.empty() || (!taken.insert(wire.name).second && !(keeps_inputs && wire.is_graph_input())))
        nameless.push_back(&wire);
    }
  }
  size_t serial = 0;
  for (Wire* wire : nameless) {
    const std::string stem = wire->name.empty() ? "value" : wire->name;
    do wire->name = format_text("{}_{}", stem, ++serial);
    while (!taken.insert(wire->name).second);
  }
  for (const Scope& scope : scopes) {
    for (Wire* wire : scope.graph.inputs()) wire->name = origin_of(scope, wire).wire->name;
  }
}

void analyse(Model& model) {
  for (const Scope& scope : scopes_of(model.graph)) {
    for (Node& node : scope.graph.nodes()) node.is_sealed = false;
  }
  ModelInterface(model).describe_inputs(model.graph);
  const FoldingBudget folding(model.graph);
  analyse_leniently(model.graph);
}

void run_passes(Model& model, const std::vector<std::string>& names) {
  constexpr int64_t kGrowthBudget = 1'000'000;
  const int opset = model.opsets.contains("") ? model.opsets.at("") : 0;
  const FoldingBudget folding(model.graph);
  PassRunner runner(model.graph, {.opset = opset, .growth_budget = kGrowthBudget}, SIZE_MAX);
  runner.run_all(find_passes(names), true);
  restate_misread_shapes(model.graph, opset);
  correct_stale_shapes(model.graph);
}

std::optional<Tensor> bias_of(const Scope& scope, const Node& node, int64_t channels) {
  const Tensor* bias = stored_value(scope, node.input(2));
  if (!bias || bias->rank() == 0) return std::nullopt;
  if (node.is("Gemm") &&
      (bias->size() != channels || bias->dim(-1) != channels || attribute_or(node, "beta", 1.0F) != 1))
    return std::nullopt;
  return bias->reshaped({bias->size()});
}

}  // namespace

Model read_float_model(const ModelSource& source, const std::vector<std::string>& passes) {
  return as_float_model(read_model(source), passes);
}

Model as_float_model(Model model, const std::vector<std::string>& passes) {
  if (!model.functions.empty()) inline_functions_for_file(model);
  freeze_weights(model);
  analyse(model);
  store_weights(model.graph);
  if (!passes.empty()) run_passes(model, passes);
  name_values(model.graph);
  return model;
}

void refresh(Model& model) {
  for (const Scope& scope : scopes_of(model.graph)) scope.graph.sort();
  analyse(model);
  name_values(model.graph);
}

Model clone_model(const Model& model) {
  std::vector<Function> functions;
  functions.reserve(model.functions.size());
  for (const Function& function : model.functions) {
    functions.push_back({function.domain, function.name, function.overload, function.opsets,
                         function.attribute_names, function.attribute_defaults, function.body.clone(),
                         function.extra_fields});
  }
  return {.ir_version = model.ir_version,
          .opsets = model.opsets,
          .producer_name = model.producer_name,
          .producer_version = model.producer_version,
          .domain = model.domain,
          .model_version = model.model_version,
          .doc_string = model.doc_string,
          .graph_doc_string = model.graph_doc_string,
          .metadata = model.metadata,
          .graph = model.graph.clone(),
          .functions = std::move(functions),
          .external_files = model.external_files,
          .folder = model.folder,
          .extra_fields = model.extra_fields};
}

const Node* find_quantized_node(const Graph& graph) {
  static const std::unordered_set<std::string_view> kTypes = {"ConvInteger",
                                                              "DequantizeLinear",
                                                              "GatherBlockQuantized",
                                                              "MatMulBnb4",
                                                              "MatMulInteger",
                                                              "MatMulIntegerToFloat",
                                                              "MatMulNBits",
                                                              "QAttention",
                                                              "QEmbedLayerNormalization",
                                                              "QGemm",
                                                              "QMoE",
                                                              "QuantizeLinear"};
  for (const Scope& scope : scopes_of(graph)) {
    for (const Node& node : scope.graph.nodes()) {
      const std::string& type = node.op_type;
      if (kTypes.contains(type) || type.starts_with("QLinear") || type.starts_with("DynamicQuantize"))
        return &node;
    }
  }
  return nullptr;
}

std::optional<Layer> as_layer(const Scope& scope, const Node& node) {
  const bool is_table = node.is("Gather");
  const bool is_conv = node.is("Conv") || node.is("ConvTranspose");
  if (!(is_table || is_conv || node.is("Gemm") || node.is("MatMul")) || !node.output()) return std::nullopt;
  Wire* wire = node.input(is_table ? 0 : 1);
  const Wire* input = node.input(is_table ? 1 : 0);
  const Tensor* weights = stored_value(scope, wire);
  if (!weights || !input || !is_quantizable(wire) || weights->size() == 0 ||
      weights->rank() < (is_conv ? 3 : 2))
    return std::nullopt;
  int64_t axis = std::ssize(weights->shape()) - 1;
  if (is_table)
    axis = static_cast<int64_t>(normalize_axis(attribute_or<int64_t>(node, "axis", 0), weights->rank()));
  if (is_conv) axis = node.is("Conv") ? 0 : 1;
  if (attribute_or<int64_t>(node, "transB", 0) != 0) axis = 0;
  return Layer{.name = key_of(node),
               .node = &node,
               .input = input->name,
               .weights = *weights,
               .channel_axis = axis,
               .bias = bias_of(scope, node, weights->dim(axis)),
               .is_in_subgraph = scope.owner != nullptr};
}

std::vector<Layer> find_layers(const Model& model) {
  std::vector<Layer> layers;
  for (const Scope& scope : scopes_of(model.graph)) {
    for (const Node& node : scope.graph.nodes()) {
      if (std::optional<Layer> layer = as_layer(scope, node)) layers.push_back(std::move(*layer));
    }
  }
  return layers;
}

}  // namespace sardonyx::quantizer
