#include <set>

#include "base/error.h"
#include "base/platform/float_mode.h"
#include "optimizer/float16.h"
#include "optimizer/housekeeping.h"
#include "quantizer/choose/choices.h"
#include "quantizer/float_model.h"
#include "quantizer/writer.h"
#include "sardonyx/tools/quantizer.h"
#include "session/read_model.h"

namespace sardonyx {
namespace {

Model read_with_constants(const ModelSource& source, const std::map<std::string, Tensor>& constants) {
  Model model = read_model(source);
  for (Wire* wire : Wires(model.graph.inputs())) {
    const auto found = constants.find(wire->name);
    if (found == constants.end()) continue;
    model.graph.freeze_input(wire, found->second);
    wire->declared.reset();
  }
  return quantizer::as_float_model(std::move(model));
}

OptimizedModel quantized(const Model& model, FunctionRef<quantizer::Recipe()> choose) {
  const FloatMode mode(FloatMode::standard());
  return OptimizedModel(quantizer::apply_recipe(model, choose()));
}

}  // namespace

QuantizableModel::QuantizableModel(const ModelSource& source, const std::map<std::string, Tensor>& constants)
    : model_(std::make_shared<const Model>(read_with_constants(source, constants))) {}

std::vector<NodeSummary> QuantizableModel::nodes() const {
  std::vector<NodeSummary> summaries;
  for (const quantizer::Scope& scope : quantizer::scopes_of(model_->graph)) {
    for (const Node& node : scope.graph.nodes()) {
      std::string weights;
      if (as_layer(scope, node)) weights = node.input(node.is("Gather") ? 0 : 1)->name;
      summaries.push_back(
          {quantizer::key_of(node), node.name, node.op_type, weights, scope.owner != nullptr});
    }
  }
  return summaries;
}

std::string QuantizableModel::quantized_node() const {
  const Node* node = quantizer::find_quantized_node(model_->graph);
  return node ? to_string(*node) : "";
}

bool QuantizableModel::has_external_data() const { return !model_->external_files.empty(); }

std::vector<std::string> QuantizableModel::values_around(const std::set<std::string>& keys) const {
  std::set<std::string> names;
  for (const quantizer::Scope& scope : quantizer::scopes_of(model_->graph)) {
    const auto add = [&](std::span<Wire* const> wires) {
      for (Wire* wire : wires) {
        if (quantizer::is_quantizable(wire) && !stored_value(scope, wire)) names.insert(wire->name);
      }
    };
    for (const Node& node : scope.graph.nodes()) {
      if (!keys.contains(quantizer::key_of(node))) continue;
      add(quantizer::own_inputs(node));
      add(node.outputs());
    }
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> QuantizableModel::values_to_round(const QuantizerOptions& options) const {
  return quantizer::values_to_round(*model_, options);
}

OptimizedModel QuantizableModel::quantize_dynamic(const QuantizerOptions& options) const {
  return quantized(*model_, [&] { return quantizer::dynamic_recipe(*model_, options); });
}

OptimizedModel QuantizableModel::quantize_static(const QuantizerOptions& options,
                                                 const ValueRanges& ranges) const {
  return quantized(*model_, [&] { return quantizer::static_recipe(*model_, options, ranges); });
}

OptimizedModel QuantizableModel::quantize_weights(const std::map<std::string, BlockOptions>& layers) const {
  return quantized(*model_, [&] { return quantizer::block_recipe(*model_, layers); });
}

OptimizedModel QuantizableModel::to_float16(const Float16Options& options) const {
  Model model = quantizer::clone_model(*model_);
  const int opset = model.opsets.contains("") ? model.opsets.at("") : 0;
  convert_to_float16(model.graph,
                     [&](const Node& node) { return !options.kept_nodes.contains(quantizer::key_of(node)); });
  if (options.kept_ports) narrow_ports_to_float16(model.graph, opset, *options.kept_ports);
  make_node_names_unique(model.graph, false);
  return OptimizedModel(std::move(model));
}

}  // namespace sardonyx
