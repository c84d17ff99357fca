#include <algorithm>

#include "base/convert.h"
#include "base/dtype.h"
#include "passes/core/arguments.h"
#include "quantizer/write/forms.h"

namespace sardonyx::quantizer {
namespace {

/// Turns one node between DequantizeLinear and QuantizeLinear nodes into a node on codes.
class Merger {
 public:
  Merger(Editor& editor, Node& node) : editor_(editor), node_(node) {}

  void merge() {
    if (is_one_of({"Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}) ||
        (node_.is("MaxPool") && node_.opset >= 12 && node_.outputs().size() == 1) ||
        (node_.is("Resize") && attribute_or<std::string>(node_, "mode", "nearest") == "nearest" &&
         attribute_or<std::string>(node_, "coordinate_transformation_mode", "") != "tf_crop_and_resize"))
      return move_codes();
    const Node* encoder = node_.outputs().size() == 1 ? encoder_of(node_.output()) : nullptr;
    if (!encoder) return;
    const Wires result{encoder->input(1), encoder->input(2)};
    Attributes attributes = node_.attributes;
    std::string op_type = "QLinear" + node_.op_type;
    bool fits = false;
    if (node_.is("Conv")) {
      fits = take(0) && take(1, 0) && take(result) && take_bias();
    } else if (node_.is("MatMul")) {
      fits = take(0) && take(1, 1) && take(result);
    } else if (node_.is("Gemm")) {
      op_type = "QGemm";
      std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "beta"; });
      fits = take(0) && take(1, attribute_or<int64_t>(node_, "transB", 0) == 0 ? 1 : 0) && take_bias() &&
             take(result);
    } else if (is_one_of({"Add", "Mul"})) {
      fits = take(0) && take(1) && take(result);
    } else if (is_one_of({"GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"}) ||
               (node_.is("AveragePool") && !find_attribute(attributes, "dilations"))) {
      if (node_.is("Softmax")) {
        set_attribute(attributes, "axis", attribute_or<int64_t>(node_, "axis", node_.opset < 13 ? 1 : -1));
        attributes.emplace_back("opset", int64_t{node_.opset});
      }
      fits = take(0) && take(result);
    } else if (node_.is("Concat")) {
      fits = take(result) &&
             std::ranges::all_of(iota(node_.inputs().size()), [&](int64_t input) { return take(input); });
    } else if (node_.is("Where")) {
      fits = take(Wires{node_.input(0)}) && take(1) && take(2) && take(result);
    }
    const bool is_layer = is_one_of({"Conv", "Gemm", "MatMul"});
    const auto is_like_result = [&](DType dtype) { return dtype == result[1]->fact.dtype; };
    if (fits && is_like_result(types_.front()) && (is_layer || std::ranges::all_of(types_, is_like_result)))
      replace(op_type, std::move(attributes));
  }

 private:
  bool is_one_of(std::initializer_list<std::string_view> types) const {
    return std::ranges::any_of(types, [&](std::string_view type) { return node_.is(type); });
  }

  static bool works_on_bytes(const Node& node) {
    return node.input(2) && bit_width(node.input(2)->fact.dtype) == 8 &&
           node.input(1)->fact.dtype == DType::kFloat32 && !find_attribute(node.attributes, "block_size");
  }

  static const Node* decoder_of(const Wire* wire) {
    const Node* node = wire ? wire->producer() : nullptr;
    return node && node->op_type == "DequantizeLinear" ? node : nullptr;
  }

  static Node* encoder_of(const Wire* wire) {
    Node* node = wire && wire->has_one_use() ? wire->uses().front().node : nullptr;
    return node && node->op_type == "QuantizeLinear" && works_on_bytes(*node) &&
                   !find_attribute(node->attributes, "axis")
               ? node
               : nullptr;
  }

  bool take(const Wires& wires) {
    inputs_.insert(inputs_.end(), wires.begin(), wires.end());
    return true;
  }

  /// The codes, scale and zero point of an input. Only along `channel_axis` may it have several scales.
  bool take(size_t input, std::optional<int64_t> channel_axis = std::nullopt) {
    const Node* decoder = decoder_of(node_.input(input));
    if (!decoder || !works_on_bytes(*decoder)) return false;
    if (find_attribute(decoder->attributes, "axis")) {
      const Tensor* codes = stored_value(editor_.scope, decoder->input(0));
      if (attribute_or<int64_t>(*decoder, "axis", 0) != channel_axis || !codes ||
          (node_.is("MatMul") && codes->rank() != 2))
        return false;
    }
    types_.push_back(decoder->input(2)->fact.dtype);
    return take(decoder->inputs());
  }

  /// The writer of the layer has given an int32 bias the scales of the sums.
  bool take_bias() {
    if (!node_.input(2)) return take(Wires{nullptr});
    const Node* decoder = decoder_of(node_.input(2));
    return decoder && decoder->input(0)->fact.dtype == DType::kInt32 && take(Wires{decoder->input(0)});
  }

  void move_codes() {
    const Node* decoder = decoder_of(node_.input(0));
    if (!decoder || !works_on_bytes(*decoder) || find_attribute(decoder->attributes, "axis")) return;
    const auto is_same = [&](const Node& encoder, size_t input) {
      const Tensor* before = stored_value(editor_.scope, decoder->input(input));
      const Tensor* after = stored_value(editor_.scope, encoder.input(input));
      return before && after && before->dtype() == after->dtype() &&
             to_doubles(*before) == to_doubles(*after);
    };
    for (const Wire* output : node_.outputs()) {
      const Node* encoder = encoder_of(output);
      if (!encoder || !is_same(*encoder, 1) || !is_same(*encoder, 2)) return;
    }
    inputs_ = node_.inputs();
    inputs_[0] = decoder->input(0);
    replace(node_.op_type, node_.attributes);
  }

  void replace(std::string op_type, Attributes attributes) {
    Wires outputs;
    for (const Wire* output : node_.outputs()) {
      Node* encoder = encoder_of(output);
      outputs.push_back(encoder->output());
      outputs.back()->name = output->name + "_quantized";
      editor_.graph.erase(*encoder);
    }
    const std::string name =
        op_type == node_.op_type || node_.name.empty() ? node_.name : node_.name + "_quant";
    editor_.graph.erase(node_);
    editor_.add_node(std::move(op_type), inputs_, outputs, std::move(attributes)).name = name;
  }

  Editor& editor_;
  Node& node_;
  Wires inputs_;
  /// Of the codes among them.
  std::vector<DType> types_;
};

}  // namespace

void merge_into_integer_operators(Editor& editor) {
  if (editor.recipe.integer_operators.empty()) return;
  // An idle clamp still reads the value that it made way for.
  editor.graph.sort();
  editor.graph.remove_unused_nodes();
  std::vector<Node*> nodes;
  for (Node& node : editor.graph.nodes()) {
    if (editor.recipe.integer_operators.contains(key_of(node))) nodes.push_back(&node);
  }
  for (Node* node : nodes) Merger(editor, *node).merge();
}

}  // namespace sardonyx::quantizer
