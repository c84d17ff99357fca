#include <cmath>
#include <unordered_map>

#include "base/convert.h"
#include "base/copy.h"
#include "base/dtype.h"
#include "passes/core/arguments.h"
#include "quantizer/write/blocks.h"
#include "quantizer/write/forms.h"

namespace sardonyx::quantizer {
namespace {

/// A vector along one axis, shaped to be broadcast against the last `rank - axis` axes of a tensor.
Tensor along_axis(const Tensor& vector, int64_t axis, size_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector.size();
  return vector.reshaped(shape);
}

bool is_byte(const Tensor& codes) { return bit_width(codes.dtype()) == 8; }

/// Nothing if some element does not fit. The sums need room too.
std::optional<CodedTensor> integer_bias(const Tensor& bias, const Coding& input, const Coding& weights) {
  constexpr double kMostSteps = 0x1p30;
  Tensor scales = weights.scales.clone();
  for (float& scale : scales.values<float>()) scale *= *input.scales.data<float>();
  scales = rounded_scales(scales, bias.dtype());
  const std::vector<double> values = to_doubles(bias);
  for (size_t i = 0; i < values.size(); ++i) {
    const float scale = scales.data<float>()[weights.axis ? i : 0];
    if (!std::isnormal(scale) || !(std::abs(values[i] / scale) <= kMostSteps)) return std::nullopt;
  }
  return encode(bias, {scales, zeros(DType::kInt32, scales.shape()),
                       weights.axis ? std::optional<int64_t>(0) : std::nullopt});
}

class LayerWriter {
 public:
  explicit LayerWriter(Editor& editor) : editor_(editor), graph_(editor.graph), blocks_(editor) {}

  void write(Node& node, const LayerRecipe& recipe) {
    const Layer layer = as_layer(editor_.scope, node).value();
    require(recipe.weights.codes.shape() == layer.weights.shape(),
            "its weights have the shape {}, but the codes {}", layer.weights.shape(),
            recipe.weights.codes.shape());
    require(recipe.weights.codes.dtype() == recipe.weights.coding.zero_points.dtype(),
            "its codes and zero points differ in type");
    if (node.is("Gather")) return write_table(node, layer, recipe);
    if (recipe.form == Form::kQdq) return write_decoded(node, layer, recipe);
    require(node.is("MatMul") || node.is("Gemm") || (node.is("Conv") && recipe.form == Form::kDynamic),
            "it has no such form");
    editor_.replace(node, node.is("Conv") ? dynamic_conv(node, layer, recipe) : product(node, layer, recipe));
  }

  void write(Node& node, const std::map<size_t, CodedTensor>& weights) {
    if (node.is("MatMul")) return editor_.replace(node, product_of_values(node));
    const auto codes = [&](size_t input) { return stored_codes(node.input(input), weights.at(input)); };
    Wires inputs = node.inputs();
    inputs.resize(8);
    std::string op_type = "Q" + node.op_type;
    Attributes attributes = node.attributes;
    if (node.is("LSTM")) {
      op_type = "DynamicQuantizeLSTM";
      std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "layout"; });
      const Operand w = recurrent_codes(node.input(1), weights.at(1));
      const Operand r = recurrent_codes(node.input(2), weights.at(2));
      inputs[1] = w.codes;
      inputs[2] = r.codes;
      inputs.insert(inputs.end(), {w.scale, w.zero_point, r.scale, r.zero_point});
    } else if (node.op_type == "Attention") {
      const Operand x = rounded(node.input(0));
      const Operand w = codes(1);
      inputs = {x.codes,   w.codes,      inputs[2],    x.scale,  w.scale,
                inputs[3], x.zero_point, w.zero_point, inputs[4]};
    } else {
      require(node.op_type == "EmbedLayerNormalization", "it has no dynamic form");
      constexpr size_t kTables = 5;
      inputs.resize(8 + 2 * kTables);
      for (size_t i = 0; i < kTables; ++i) {
        if (!node.input(2 + i)) continue;
        const Operand table = codes(2 + i);
        inputs[2 + i] = table.codes;
        inputs[8 + i] = table.scale;
        inputs[8 + kTables + i] = table.zero_point;
      }
    }
    const Wires outputs = node.outputs();
    const std::string name = node.name;
    graph_.erase(node);
    Node& added = editor_.add_node(op_type, inputs, outputs, std::move(attributes));
    if (!name.empty()) added.name = name + "_quant";
  }

 private:
  struct Operand {
    Wire* codes = nullptr;
    Wire* scale = nullptr;
    Wire* zero_point = nullptr;
  };

  /// All the layers that read a value share its DynamicQuantizeLinear.
  Operand rounded(Wire* value) {
    Operand& operand = rounded_[value];
    if (operand.codes) return operand;
    operand = {graph_.add_wire(value->name + "_quantized"), graph_.add_wire(value->name + "_scale"),
               graph_.add_wire(value->name + "_zero_point")};
    editor_.add_node("DynamicQuantizeLinear", {editor_.cast(value, value->fact.dtype, DType::kFloat32)},
                     {operand.codes, operand.scale, operand.zero_point});
    return operand;
  }

  /// `shaped` holds the tensors to store, and `source` those that they were made of.
  Operand stored_codes(Wire* value, const CodedTensor& source, const std::string& key,
                       FunctionRef<CodedTensor()> shaped) {
    require(is_byte(source.codes) && source.coding.block_size == 0,
            "its codes must have 8 bits, and no blocks");
    std::optional<CodedTensor> made;
    const auto tensors = [&]() -> const CodedTensor& { return made ? *made : made.emplace(shaped()); };
    const std::string full_key = key + identity_of(source.codes);
    return {
        editor_.constant_for(value, "_quantized", full_key, [&] { return tensors().codes; }),
        editor_.constant_for(value, "_scale", full_key, [&] { return tensors().coding.scales; }),
        editor_.constant_for(value, "_zero_point", full_key, [&] { return tensors().coding.zero_points; })};
  }

  Operand stored_codes(Wire* value, const CodedTensor& coded) {
    return stored_codes(value, coded, "as given", [&] { return coded; });
  }

  /// The codes have a row for each gate of each direction, and a scale for each row or each direction.
  Operand recurrent_codes(Wire* value, const CodedTensor& coded) {
    const Shape& shape = stored_value(editor_.scope, value)->shape();
    return stored_codes(value, coded, "recurrent", [&] {
      const Shape scales =
          coded.coding.scales.size() == shape[0] ? Shape{shape[0]} : Shape{shape[0], shape[1]};
      return CodedTensor{{coded.coding.scales.reshaped(scales), coded.coding.zero_points.reshaped(scales)},
                         transposed(coded.codes.reshaped(shape), Ints{0, 2, 1})};
    });
  }

  Wire* integer_product(const Node& node, const char* op_type, const Operand& left, const Operand& right,
                        Attributes attributes = {}) {
    const std::string& name = key_of(node);
    Wire* sums = editor_.add(op_type, {left.codes, right.codes, left.zero_point, right.zero_point},
                             name + "_sums", std::move(attributes));
    if (!node.name.empty()) sums->producer()->name = node.name + "_quant";
    Wire* scale = editor_.add("Mul", {left.scale, right.scale}, name + "_scales");
    Wire* result =
        editor_.add("Mul", {editor_.cast(sums, DType::kInt32, DType::kFloat32), scale}, name + "_scaled");
    return editor_.cast(result, DType::kFloat32, node.input(1)->fact.dtype);
  }

  Wire* product_of_values(const Node& node) {
    const Operand left = rounded(node.input(0));
    return integer_product(node, "MatMulInteger", left, rounded(node.input(1)));
  }

  /// Ready to be added to the result.
  Wire* bias_constant(const Layer& layer, const Tensor& bias) {
    const bool is_conv = layer.node->is("Conv") || layer.node->is("ConvTranspose");
    const Tensor shaped = is_conv ? along_axis(bias, 1, layer.weights.rank()) : bias;
    return graph_.add_constant(converted(shaped, layer.weights.dtype()), layer.name + "_bias");
  }

  Wire* plus(Wire* result, Wire* bias) {
    return editor_.add("Add", {result, bias}, result->name + "_biased");
  }

  Wire* dynamic_conv(const Node& node, const Layer& layer, const LayerRecipe& recipe) {
    const CodedTensor& coded = recipe.weights;
    require(coded.coding.axis.value_or(0) == 0, "its scales must be one for each output channel");
    const Operand input = rounded(node.input(0));
    const Operand weights = stored_codes(node.input(1), coded, "filters", [&] {
      CodedTensor shaped = coded;
      if (!coded.coding.axis) return shaped;
      shaped.coding.scales = along_axis(coded.coding.scales, 1, coded.codes.rank());
      // ONNX Runtime takes only one.
      const double first = to_doubles(coded.coding.zero_points).front();
      if (is_filled_with(coded.coding.zero_points, first))
        shaped.coding.zero_points = scalar_tensor(coded.codes.dtype(), first);
      return shaped;
    });
    Wire* result = integer_product(node, "ConvInteger", input, weights, node.attributes);
    if (node.input(2) && !layer.bias) {
      Ints shape(layer.weights.rank() - 1, 1);
      shape[0] = -1;
      result = plus(result, editor_.add("Reshape", {node.input(2), graph_.add_constant(ints_tensor(shape))},
                                        layer.name + "_bias"));
    }
    const std::optional<Tensor>& bias = recipe.bias ? recipe.bias : layer.bias;
    return bias ? plus(result, bias_constant(layer, *bias)) : result;
  }

  Wire* times(Wire* value, float factor, DType dtype) {
    if (factor == 1) return value;
    return editor_.add("Mul", {value, graph_.add_constant(scalar_tensor(dtype, factor))},
                       value->name + "_times");
  }

  /// A MatMul or Gemm, dynamic or in blocks.
  Wire* product(const Node& node, const Layer& layer, const LayerRecipe& recipe) {
    const DType dtype = layer.weights.dtype();
    Wire* input = node.input(0);
    if (attribute_or<int64_t>(node, "transA", 0) != 0)
      input = editor_.add("Transpose", {input}, input->name + "_transposed");
    input->fact.dtype = dtype;
    const float alpha = attribute_or(node, "alpha", 1.0F);
    const std::optional<Tensor>& given = recipe.bias ? recipe.bias : layer.bias;
    Wire* bias = given ? bias_constant(layer, *given) : nullptr;
    Wire* result = nullptr;
    if (recipe.form == Form::kBlocks) {
      result = blocks_.product(layer, recipe, input, alpha == 1 ? std::exchange(bias, nullptr) : nullptr);
      if (!node.name.empty()) result->producer()->name = node.name + recipe.suffixes.node;
    } else {
      const CodedTensor& coded = recipe.weights;
      require(!coded.coding.axis || (coded.coding.axis == layer.channel_axis && coded.codes.rank() == 2),
              "its scales must be one for each column of a matrix");
      const bool turns = layer.channel_axis == 0;
      const Operand left = rounded(input);
      const Operand right = stored_codes(node.input(1), coded, turns ? "turned" : "as given", [&] {
        return CodedTensor{coded.coding, turns ? transposed(coded.codes, Ints{1, 0}) : coded.codes};
      });
      result = integer_product(node, "MatMulInteger", left, right);
    }
    result = times(result, alpha, dtype);
    const float beta = attribute_or(node, "beta", 1.0F);
    if (node.input(2) && !layer.bias && beta != 0) result = plus(result, times(node.input(2), beta, dtype));
    return bias ? plus(result, bias) : result;
  }

  void write_decoded(Node& node, const Layer& layer, const LayerRecipe& recipe) {
    Wire* weights = node.input(1);
    // ONNX Runtime 1.32 cannot load a product whose decoded weights lie in an outer graph.
    if (weights->is_graph_input() && (node.is("MatMul") || node.is("Gemm"))) {
      Wire*& copy = local_weights_[weights];
      if (!copy) copy = graph_.add_constant(layer.weights, weights->name);
      weights = copy;
    }
    graph_.set_input(node, 1, editor_.decoded_constant(weights, recipe.weights, recipe.suffixes));
    if (!node.name.empty()) node.name += recipe.suffixes.node;
    const bool takes_bias =
        layer.bias || (!node.is("MatMul") && !node.input(2) && attribute_or(node, "beta", 1.0F) == 1);
    if (recipe.bias && !takes_bias) {
      Wire* product = graph_.add_wire(layer.name + "_product");
      Wire* sum = plus(product, bias_constant(layer, *recipe.bias));
      graph_.add_node(node, node.inputs(), {product});
      return editor_.replace(node, sum);
    }
    if (recipe.bias)
      graph_.set_input(
          node, 2, graph_.add_constant(converted(*recipe.bias, layer.weights.dtype()), layer.name + "_bias"));
    if (recipe.codes_bias && (recipe.bias || layer.bias)) code_bias(node, layer, recipe);
  }

  void code_bias(Node& node, const Layer& layer, const LayerRecipe& recipe) {
    const Tensor& bias = recipe.bias ? *recipe.bias : *layer.bias;
    const Coding& weights = recipe.weights.coding;
    const auto input = editor_.recipe.values.find(layer.input);
    const bool has_channel_scales =
        !weights.axis || (weights.axis == layer.channel_axis && weights.block_size == 0 &&
                          weights.scales.size() == bias.size());
    if (input == editor_.recipe.values.end() || input->second.coding.axis || !has_channel_scales ||
        bias.dtype() != layer.weights.dtype() || attribute_or(node, "alpha", 1.0F) != 1)
      return;
    const std::optional<CodedTensor> coded = integer_bias(bias, input->second.coding, weights);
    if (!coded) return;
    // A wire of its own, since a bias that layers share gets other codes in each.
    Wire* own = graph_.add_constant(bias, node.input(2)->name);
    graph_.set_input(node, 2, editor_.decoded_constant(own, *coded));
  }

  void write_table(Node& node, const Layer& layer, const LayerRecipe& recipe) {
    const CodedTensor& coded = recipe.weights;
    const Coding& coding = coded.coding;
    Wire* table = node.input(0);
    if (recipe.form == Form::kBlocks) {
      Wire* result = blocks_.lookup(layer, recipe);
      if (!node.name.empty()) result->producer()->name = node.name + recipe.suffixes.node;
      return editor_.replace(node, result);
    }
    if (!is_byte(coded.codes) || coding.block_size != 0 ||
        coding.axis.value_or(layer.channel_axis) != layer.channel_axis)
      return graph_.set_input(node, 0, editor_.decoded_constant(table, coded));

    const Operand stored = stored_codes(table, coded, "table", [&] {
      if (!coding.axis) return coded;
      Shape shape(coded.codes.rank(), 1);
      shape[layer.channel_axis] = coding.scales.size();
      return CodedTensor{{coding.scales.reshaped(shape), coding.zero_points.reshaped(shape)}, coded.codes};
    });
    const auto pick = [&](Wire* from, const char* suffix) {
      return editor_.add("Gather", {from, node.input(1)}, layer.name + suffix, node.attributes);
    };
    Wire* codes = pick(stored.codes, "_quantized");
    if (!node.name.empty()) codes->producer()->name = node.name;
    Wire* result = nullptr;
    if (coding.axis) {
      const auto as_floats = [&](Wire* picked) {
        return editor_.cast(picked, coded.codes.dtype(), DType::kFloat32);
      };
      result = as_floats(codes);
      if (!is_filled_with(coding.zero_points, 0))
        result = editor_.add("Sub", {result, as_floats(pick(stored.zero_point, "_zero_points"))},
                             layer.name + "_steps");
      result = editor_.add("Mul", {result, pick(stored.scale, "_scales")}, layer.name + "_decoded");
    } else {
      result =
          editor_.add("DequantizeLinear", {codes, stored.scale, stored.zero_point}, layer.name + "_decoded");
    }
    editor_.replace(node, editor_.cast(result, DType::kFloat32, layer.weights.dtype()));
  }

  Editor& editor_;
  Graph& graph_;
  BlockWriter blocks_;
  std::unordered_map<const Wire*, Operand> rounded_;
  std::unordered_map<const Wire*, Wire*> local_weights_;
};

}  // namespace

void write_layers(Editor& editor) {
  const Recipe& recipe = editor.recipe;
  std::vector<Node*> nodes;
  for (Node& node : editor.graph.nodes()) {
    if (recipe.layers.contains(key_of(node)) || recipe.dynamic_operators.contains(key_of(node)))
      nodes.push_back(&node);
  }
  // A table may share the codes of a product.
  std::ranges::stable_partition(nodes, [](const Node* node) { return !node->is("Gather"); });
  LayerWriter writer(editor);
  for (Node* node : nodes) {
    const std::string description = to_string(*node);
    try {
      if (const auto layer = recipe.layers.find(key_of(*node)); layer != recipe.layers.end()) {
        writer.write(*node, layer->second);
      } else {
        writer.write(*node, recipe.dynamic_operators.at(key_of(*node)));
      }
    } catch (const Error& error) {
      fail(ErrorCode::kInvalidArgument, "Cannot quantise {}: {}.", description, error.what());
    }
  }
}

}  // namespace sardonyx::quantizer
