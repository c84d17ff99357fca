#include <algorithm>
#include <set>

#include "ops/core/registry.h"
#include "passes/core/arguments.h"
#include "quantizer/choose/choices.h"
#include "quantizer/choose/encoder.h"
#include "quantizer/float_model.h"

namespace sardonyx::quantizer {
namespace {

class DynamicChooser {
 public:
  explicit DynamicChooser(const QuantizerOptions& options) : options_(options) {}

  Recipe choose(const Model& model) && {
    const std::list<Scope> scopes = scopes_of(model.graph);
    std::vector<Layer> tables;
    std::set<std::string> stay_floats;
    for (const Scope& scope : scopes) {
      for (const Node& node : scope.graph.nodes()) {
        const bool is_chosen = options_.nodes.contains(key_of(node));
        const std::optional<Layer> layer = is_chosen ? as_layer(scope, node) : std::nullopt;
        if (layer && node.is("Gather")) {
          tables.push_back(*layer);
        } else if (!is_chosen || !(layer ? add_layer(*layer) : add_operator(scope, node))) {
          for (const Wire* wire : own_inputs(node)) {
            if (wire && wire->constant()) stay_floats.insert(wire->name);
          }
        }
      }
    }
    // Codes beside the floats would only make the file larger.
    for (const Layer& table : tables) {
      if (!stay_floats.contains(table.node->input(0)->name)) add_table(table);
    }
    encoder_.run();
    return std::move(recipe_);
  }

 private:
  CodeType weight_type() const { return weight_code_type(options_, DType::kFloat32); }
  CodeType table_type() const {
    return {options_.activation_type, options_.activation_type == options_.weight_type
                                          ? options_.has_symmetric_weights
                                          : options_.has_symmetric_activations};
  }
  std::optional<int64_t> if_per_channel(int64_t axis) const {
    return options_.is_per_channel ? std::optional(axis) : std::nullopt;
  }

  bool add_layer(const Layer& layer) {
    const Node& node = *layer.node;
    if (node.is("ConvTranspose")) return false;
    // ONNX Runtime's ConvInteger takes one zero point.
    const bool has_channels = node.is("Conv") ? options_.has_symmetric_weights : layer.weights.rank() == 2;
    LayerRecipe& recipe = recipe_.layers[layer.name];
    recipe.form = Form::kDynamic;
    encoder_.add(recipe.weights, layer.weights,
                 {node.input(1)->name, weight_type(),
                  has_channels ? if_per_channel(layer.channel_axis) : std::nullopt},
                 options_);
    return true;
  }

  void add_table(const Layer& table) {
    encoder_.add(recipe_.layers[table.name].weights, table.weights,
                 {table.node->input(0)->name, table_type()}, options_);
  }

  bool add_operator(const Scope& scope, const Node& node) {
    const auto weights = [&](size_t input) {
      const Tensor* value = stored_value(scope, node.input(input));
      return value && value->dtype() == DType::kFloat32 && value->size() > 0 ? value : nullptr;
    };
    const auto add = [&](size_t input, const Tensor& values, const CodeType& type,
                         std::optional<int64_t> axis) {
      encoder_.add(recipe_.dynamic_operators[key_of(node)][input], values,
                   {node.input(input)->name, type, axis}, options_);
    };
    const bool is_microsofts = node.domain == kMicrosoftDomain && !node.is_sealed;
    if (node.is("MatMul") && !options_.needs_constant_weights && is_quantizable(node.input(0)) &&
        is_quantizable(node.input(1))) {
      recipe_.dynamic_operators.try_emplace(key_of(node));
    } else if (node.is("LSTM") && weights(1) && weights(2) && attribute_or<int64_t>(node, "layout", 0) == 0) {
      // ONNX Runtime takes no zero points that differ, and no signed ones but 0.
      CodeType type = weight_type();
      type.dtype = DType::kInt8;
      type.is_symmetric = true;
      for (const size_t input : {1, 2}) {
        const Tensor& all = *weights(input);
        add(input, options_.is_per_channel ? all.reshaped({all.dim(0) * all.dim(1), all.dim(2)}) : all, type,
            0);
      }
    } else if (is_microsofts && node.op_type == "Attention" && weights(1) && is_plain_attention(node)) {
      add(1, *weights(1), weight_type(), if_per_channel(1));
    } else if (is_microsofts && node.op_type == "EmbedLayerNormalization" && node.outputs().size() == 2 &&
               !node.input(8)) {
      const std::initializer_list<size_t> inputs = {2, 3, 4, 5, 6};
      if (!std::ranges::all_of(inputs, [&](size_t input) { return weights(input) || !node.input(input); }))
        return false;
      for (const size_t input : inputs) {
        if (node.input(input)) add(input, *weights(input), table_type(), std::nullopt);
      }
    }
    return recipe_.dynamic_operators.contains(key_of(node));
  }

  /// Whether QAttention can do all that it does.
  static bool is_plain_attention(const Node& node) {
    const auto is_shared = [](const Attribute& attribute) {
      const std::string& name = attribute.name;
      return name == "num_heads" || name == "unidirectional" || name == "scale" ||
             name == "mask_filter_value";
    };
    return node.input(2) && !node.input(5) && !node.input(6) &&
           std::ranges::all_of(node.attributes, is_shared);
  }

  const QuantizerOptions& options_;
  Recipe recipe_;
  WeightEncoder encoder_;
};

}  // namespace

Recipe dynamic_recipe(const Model& model, const QuantizerOptions& options) {
  return DynamicChooser(options).choose(model);
}

}  // namespace sardonyx::quantizer
