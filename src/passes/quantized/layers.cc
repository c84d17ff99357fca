// Rules that start an IntegerProduct, and then give it the bias, the scales and the rounding that follow.

#include "passes/quantized/layers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/fused/integer_product.h"
#include "ops/nn/quantized_conv.h"
#include "ops/quantize/linear.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

using enum IntegerProduct::Input;

constexpr int64_t kGreatestSum = std::numeric_limits<int32_t>::max();
/// Of a code from its zero point.
constexpr int64_t kGreatestDistance = 255;

bool is_single(const Wire* wire) { return product(shape_of(wire)) == 1; }

/// An IntegerProduct in the making.
struct Layer {
  std::shared_ptr<const Op> sums;
  Wires inputs;

  /// The one that gives a wire of this type, if nothing else reads it.
  static std::optional<Layer> of(const Wire* wire, DType dtype) {
    const auto* product = wire->producer() ? wire->producer()->as<IntegerProduct>() : nullptr;
    if (!product || !wire->has_one_use() || wire->fact.dtype != dtype) return std::nullopt;
    return Layer{product->sums, wire->producer()->inputs()};
  }

  bool is_conv() const { return dynamic_cast<const ConvInteger*>(sums.get()) != nullptr; }
  size_t weights_axis() const { return is_conv() ? 0 : 1; }
  int64_t channels() const { return inputs[kWeights]->constant()->dim(is_conv() ? 0 : 1); }
  size_t rank() const { return rank_of(inputs[is_conv() ? kWeights : kInput]); }

  /// Whether no input can make a sum wrap, with `addend` more. Integer operators may, but float ones may not.
  bool has_room_for(int64_t addend) const {
    const Tensor& weights = *inputs[kWeights]->constant();
    const int64_t room = (kGreatestSum - addend) / kGreatestDistance;
    if (weights.size() / channels() * kGreatestDistance <= room) return true;
    const Ints zeros = inputs[kWeightZeros] ? to_ints(*inputs[kWeightZeros]->constant()) : Ints(channels());
    const AxisSplit split = split_at_axis(weights.shape(), weights_axis());
    const Tensor codes = converted(weights, DType::kInt16);
    const auto* code = codes.data<int16_t>();
    Ints magnitudes(channels());
    for (int64_t row = 0; row < split.outer; ++row) {
      for (int64_t channel = 0; channel < split.length; ++channel) {
        for (int64_t i = 0; i < split.inner; ++i) magnitudes[channel] += std::abs(*code++ - zeros[channel]);
      }
    }
    return std::ranges::max(magnitudes) <= room;
  }

  /// A constant with one element or one for each channel, as a vector of the latter.
  Tensor spread(const Tensor& values) const {
    return broadcast_to(values.reshaped({values.size()}), {channels()});
  }

  /// The same, of a constant that is broadcast against the result. Nothing if it varies along another axis.
  std::optional<Tensor> for_each_channel(const Wire* wire) const {
    const Tensor* values = wire->constant();
    if (!values || values->rank() > rank()) return std::nullopt;
    const size_t from_end = is_conv() ? rank() - 1 : 1;
    const bool fits = values->size() == 1 || (values->size() == channels() && values->rank() >= from_end &&
                                              values->shape()[values->rank() - from_end] == channels());
    return fits ? std::optional(spread(*values)) : std::nullopt;
  }

  Wires add(Builder& builder, std::optional<IntegerProduct::Codes> codes = std::nullopt) const {
    return builder.add_op(is_conv() ? "IntegerConv" : "IntegerMatMul",
                          std::make_shared<IntegerProduct>(sums, codes), inputs);
  }
};

/// `inputs` are those of `sums`.
Layer layer_of_sums(std::shared_ptr<const Op> sums, Wires inputs) {
  inputs.resize(kInputCount);
  return {std::move(sums), std::move(inputs)};
}

/// Why a new layer cannot be an IntegerProduct.
std::optional<Decline> find_obstacle(const Layer& layer) {
  const Tensor* weights = layer.inputs[kWeights]->constant();
  if (!weights) return Decline{"the weights are not constant"};
  const bool has_usual_rank = layer.is_conv() ? weights->rank() >= 3 : weights->rank() == 2;
  if (weights->size() == 0 || !has_usual_rank)
    return Decline{format_text("the weights have the shape {}", weights->shape())};
  if (layer.rank() < 2) return Decline{"the input has fewer than two axes"};
  if (layer.inputs[kInput]->fact.is_blank()) return Decline{"the type is not known on loading"};
  if (layer.inputs[kInputZero] && !is_single(layer.inputs[kInputZero]))
    return Decline{"the input has more than one zero point"};
  if (const Wire* zeros = layer.inputs[kWeightZeros]) {
    const Tensor* given = zeros->constant();
    if (!given) return Decline{"the zero points of the weights are not constant"};
    if (given->size() != 1 && given->shape() != Shape{layer.channels()})
      return Decline{"the zero points of the weights are not one for each output channel"};
  }
  return std::nullopt;
}

void spread_weight_zeros(Layer& layer, Builder& builder) {
  Wire*& zeros = layer.inputs[kWeightZeros];
  if (zeros) zeros = builder.constant(layer.spread(*zeros->constant()));
}

Proposal start_from_integers(const Node& node, Builder& builder) {
  Layer layer = layer_of_sums(node.op, node.inputs());
  if (const std::optional<Decline> obstacle = find_obstacle(layer)) return *obstacle;
  spread_weight_zeros(layer, builder);
  return layer.add(builder);
}

Tensor mapped(const Tensor& values, FunctionRef<float(float)> function) {
  Tensor result(DType::kFloat32, values.shape());
  std::ranges::transform(values.values<float>(), result.data<float>(), function);
  return result;
}

/// The integers of a bias whose scales are those of a layer's sums.
std::optional<Tensor> as_integer_bias(const Layer& layer, const Node& decoder) {
  const Tensor* integers = decoder.input(0)->constant();
  const Tensor* scales = decoder.input(1)->constant();
  const Wire* zeros = decoder.input(2);
  if (layer.inputs[kInputScale] || !integers || integers->dtype() != DType::kInt32 ||
      integers->shape() != Shape{layer.channels()} || !scales || scales->dtype() != DType::kFloat32 ||
      decoder.as<DequantizeLinear>()->granularity.block_size != 0 ||
      (zeros && (!zeros->constant() || std::ranges::any_of(to_ints(*zeros->constant()), std::identity()))))
    return std::nullopt;
  // Tools give a channel with tiny weights a bias at the very end of the range.
  const auto [least, greatest] = std::ranges::minmax(to_ints(*integers));
  if (!layer.has_room_for(std::max(-least, greatest))) return std::nullopt;
  // Tools round the product of the two scales in different ways.
  const auto is_same = [](float a, float b) { return std::abs(a - b) <= 0x1p-21F * std::abs(b); };
  const Tensor given = layer.spread(*scales);
  return std::ranges::equal(given.values<float>(), layer.inputs[kScales]->constant()->values<float>(),
                            is_same)
             ? std::optional(*integers)
             : std::nullopt;
}

/// Gives a layer with scales a float32 bias that is constant, or decoded from constants.
bool take_bias(Layer& layer, Wire* bias, Builder& builder) {
  if (layer.inputs[kBias] || layer.inputs[kRealBias] || shape_of(bias) != Dims{layer.channels()})
    return false;
  if (const Node* decoder = produced_by(bias, "DequantizeLinear")) {
    if (const std::optional<Tensor> integers = as_integer_bias(layer, *decoder)) {
      layer.inputs[kBias] = builder.constant(*integers);
      return true;
    }
    Wires arguments = decoder->inputs();
    std::erase(arguments, nullptr);
    if (!std::ranges::all_of(arguments, &Wire::constant)) return false;
    bias = builder.compute("DequantizeLinear", arguments, decoder->attributes);
  }
  if (bias->constant()) layer.inputs[kRealBias] = bias;
  return bias->constant() != nullptr;
}

const Node* byte_decoder_of(const Wire* wire) {
  const Node* node = produced_by(wire, "DequantizeLinear");
  if (!node || wire->fact.dtype != DType::kFloat32 || node->input(1)->fact.dtype != DType::kFloat32 ||
      node->as<DequantizeLinear>()->granularity.block_size != 0)
    return nullptr;
  const DType dtype = node->input(0)->fact.dtype;
  return dtype == DType::kInt8 || dtype == DType::kUInt8 ? node : nullptr;
}

/// A Conv or MatMul of two DequantizeLinear nodes.
Proposal start_from_floats(const Node& node, Builder& builder) {
  if (!produced_by(node.input(0), "DequantizeLinear") || !produced_by(node.input(1), "DequantizeLinear"))
    return {};
  const Node* input = byte_decoder_of(node.input(0));
  const Node* weights = byte_decoder_of(node.input(1));
  if (!input || !weights)
    return Decline{"an operand is not 8-bit integers with float32 scales, or is in blocks"};
  if (!is_single(input->input(1))) return Decline{"the input has more than one scale"};
  if (!weights->input(1)->constant()) return Decline{"the scales of the weights are not constant"};
  std::shared_ptr<const Op> sums;
  if (const auto* conv = node.as<Conv>()) {
    sums = std::make_shared<ConvInteger>(*conv);
  } else {
    sums = builder.add("MatMulInteger", {input->input(0), weights->input(0)})->producer()->op;
  }
  Layer layer = layer_of_sums(sums, {input->input(0), weights->input(0), input->input(2), weights->input(2)});
  if (const std::optional<Decline> obstacle = find_obstacle(layer)) return *obstacle;
  spread_weight_zeros(layer, builder);
  if (!layer.has_room_for(0)) return Decline{"a sum could overflow 32 bits"};
  const int64_t axis = weights->as<DequantizeLinear>()->granularity.axis;
  if (!is_single(weights->input(1)) && normalize_axis(axis, rank_of(node.input(1))) != layer.weights_axis())
    return Decline{"the scales of the weights are not one for each output channel"};
  const std::optional<double> input_scale = scalar_value(input->input(1));
  if (!input_scale) layer.inputs[kInputScale] = input->input(1);
  const auto with_input_scale = [&](float scale) {
    return static_cast<float>(input_scale.value_or(1)) * scale;
  };
  layer.inputs[kScales] =
      builder.constant(mapped(layer.spread(*weights->input(1)->constant()), with_input_scale));
  if (node.input(2) && !take_bias(layer, node.input(2), builder))
    return Decline{"the bias is not a constant for each output channel"};
  return layer.add(builder);
}

bool is_layer_result(const Wire* wire) { return wire->producer() && wire->producer()->as<IntegerProduct>(); }

Proposal add_bias(const Node& node, Builder& builder) {
  const DType dtype = node.output()->fact.dtype;
  for (const size_t side : {0, 1}) {
    if (is_layer_result(node.input(side)) && !node.input(side)->has_one_use() &&
        node.input(1 - side)->constant())
      return has_another_reader(*node.input(side));
    std::optional<Layer> layer = Layer::of(node.input(side), dtype);
    if (!layer) continue;
    const std::optional<Tensor> bias = layer->for_each_channel(node.input(1 - side));
    if (dtype == DType::kInt32 && bias && !layer->inputs[kBias]) {
      layer->inputs[kBias] = builder.constant(*bias);
      return layer->add(builder);
    }
    if (dtype != DType::kFloat32) return {};
    if (layer->is_conv() && !bias) continue;
    Wire* vector = layer->is_conv() ? builder.constant(*bias) : node.input(1 - side);
    if (take_bias(*layer, vector, builder)) return layer->add(builder);
  }
  return {};
}

/// `factor` is a constant, a single value, or the product of one of each.
bool take_scales(Layer& layer, Wire* factor, Builder& builder) {
  const auto take = [&](Wire* single, const std::optional<Tensor>& scales) {
    if (!scales || (single && (!is_single(single) || rank_of(single) > layer.rank()))) return false;
    layer.inputs[kInputScale] = single;
    layer.inputs[kScales] = builder.constant(*scales);
    return true;
  };
  if (factor->constant()) return take(nullptr, layer.for_each_channel(factor));
  const Node* product = produced_by(factor, "Mul");
  return (product && (take(product->input(0), layer.for_each_channel(product->input(1))) ||
                      take(product->input(1), layer.for_each_channel(product->input(0))))) ||
         take(factor, layer.spread(scalar_tensor(DType::kFloat32, 1)));
}

Proposal add_scales(const Node& node, Builder& builder) {
  Decline decline;
  for (const size_t side : {0, 1}) {
    const Node* cast = produced_by(node.input(side), "Cast");
    if (!cast || !is_layer_result(cast->input(0)) || cast->input(0)->fact.dtype != DType::kInt32) continue;
    if (node.output()->fact.dtype != DType::kFloat32) return is_not_float32(*node.output());
    std::optional<Layer> layer = Layer::of(cast->input(0), DType::kInt32);
    if (!layer) {
      decline = has_another_reader(*cast->input(0));
    } else if (!cast->output()->has_one_use()) {
      decline = has_another_reader(*cast->output());
    } else if (take_scales(*layer, node.input(1 - side), builder)) {
      return layer->add(builder);
    } else {
      decline = {"the scale is neither a single number nor a constant for each output channel"};
    }
  }
  return decline;
}

/// Narrows the range of codes by a Relu or Clip that gives `wire`. Returns what feeds that.
Wire* take_clamp(Wire* wire, const LinearCode& code, IntegerProduct::Codes& codes) {
  const Node* node = wire->has_one_use() ? wire->producer() : nullptr;
  if (!node || !(node->is("Relu") || node->is("Clip"))) return wire;
  const auto bound = [&](size_t index, double otherwise) {
    return node->input(index) ? scalar_value(node->input(index)) : otherwise;
  };
  const std::optional<double> lowest = bound(1, node->is("Relu") ? 0 : -INFINITY);
  const std::optional<double> highest = bound(2, INFINITY);
  if (!lowest || !highest || !(*lowest <= *highest)) return wire;
  codes.lowest = code.encode(static_cast<float>(*lowest));
  codes.highest = code.encode(static_cast<float>(*highest));
  return node->input(0);
}

Proposal add_rounding(const Node& node, Builder& builder) {
  const std::optional<LinearCode> code = linear_code(&node);
  if (!code) {
    if (!is_layer_result(node.input(0))) return {};
    return Decline{"it does not round float32 to 8 bits with one constant scale and zero point"};
  }
  IntegerProduct::Codes codes{code->dtype, code->zero, code->lowest(), code->highest()};
  const Wire* unrounded = take_clamp(node.input(0), *code, codes);
  if (is_layer_result(unrounded) && !unrounded->has_one_use()) return has_another_reader(*unrounded);
  std::optional<Layer> layer = Layer::of(unrounded, DType::kFloat32);
  if (!layer) return {};
  for (const size_t input : {kScales, kRealBias}) {
    if (Wire*& wire = layer->inputs[input])
      wire = builder.constant(mapped(*wire->constant(), [&](float value) { return value / code->scale; }));
  }
  return layer->add(builder, codes);
}

bool may_be_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.wires(), [](const Wire& wire) {
    return wire.fact.dtype == DType::kInt8 || wire.fact.dtype == DType::kUInt8;
  });
}

}  // namespace

void recognize_quantized_layers(Graph& graph, bool takes_float_layers) {
  if (!may_be_quantized(graph)) return;
  const auto fold_all_but_decoding = [](const Node& node, Builder& builder) {
    return node.as<DequantizeLinear>() ? Proposal{} : registered_rule("fold_constants").apply(node, builder);
  };
  std::vector<Rule> rules = rules_for_moving_codes();
  for (const char* name : {"drop_identity", "drop_same_type", "inline_taken_branch"})
    rules.push_back(registered_rule(name));
  rules.insert(rules.end(), {{"fold_all_but_decoding", {}, fold_all_but_decoding},
                             {"start_from_integers", {"ConvInteger", "MatMulInteger"}, start_from_integers},
                             {"add_bias", {"Add"}, add_bias},
                             {"add_scales", {"Mul"}, add_scales},
                             {"add_rounding", {"QuantizeLinear"}, add_rounding}});
  if (takes_float_layers) rules.push_back({"start_from_floats", {"Conv", "MatMul"}, start_from_floats});
  apply_rules(graph, Stage::kLower, rules);
}

}  // namespace sardonyx
