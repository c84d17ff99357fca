// Rules that move constant scales, biases and padding into a convolution or a product. BatchNormalization
// arrives here as a Mul and an Add.

#include <algorithm>
#include <cmath>

#include "ops/core/analysis.h"
#include "ops/nn/conv.h"
#include "ops/shape/pad.h"
#include "passes/pattern.h"
#include "passes/rule.h"

namespace sardonyx {
namespace {

/// The elements of a float32 constant, as a vector, if it varies only along `axis` of `result` and does not
/// enlarge it. A huge factor is refused, since it could overflow the weights.
Wire* along_axis(const Wire* constant, const Wire* result, int64_t axis, bool is_factor, Builder& builder) {
  const Tensor& tensor = *constant->constant();
  const Dims& shape = shape_of(result);
  if (tensor.dtype() != DType::kFloat32 || tensor.rank() > shape.size() || shape.empty()) return nullptr;
  const size_t position = normalize_axis(axis, shape.size());
  const size_t missing = shape.size() - tensor.rank();
  const int64_t length = position >= missing ? tensor.shape()[position - missing] : 1;
  if (length != tensor.size() || (length != 1 && shape[position] != length)) return nullptr;
  constexpr float kLargestFactor = 1e12F;
  const auto is_tame = [](float factor) { return std::abs(factor) < kLargestFactor; };
  if (is_factor && !std::ranges::all_of(tensor.values<float>(), is_tame)) return nullptr;
  return builder.add("Expand",
                     {builder.constant(tensor.reshaped({length})), builder.ints({shape[position].value()})});
}

bool has_constant_bias(const Node& conv) {
  return conv.as<Conv>() && (!conv.input(2) || conv.input(2)->constant());
}

Wires fold_into_conv(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern weights = any_constant();
  static const Pattern conv = op("Conv", {x, weights});
  static const Pattern operand = any_constant();
  static const Pattern formula = one_of({conv * operand, conv + operand});
  const std::optional<Match> found = match(formula, node);
  if (!found || !has_constant_bias(found->node(conv))) return {};
  const bool scales = node.is("Mul");
  Wire* values = along_axis((*found)[operand], (*found)[conv], 1, scales, builder);
  if (!values) return {};
  Wire* filters = (*found)[weights];
  Wire* bias = found->node(conv).input(2);
  if (scales) {
    Ints per_filter(rank_of(filters), 1);
    per_filter[0] = -1;
    filters = builder.add("Mul", {filters, builder.reshape(values, per_filter)});
  }
  if (bias) {
    bias = builder.add(node.op_type, {bias, values});
  } else if (!scales) {
    bias = values;
  }
  return builder.add_copy(found->node(conv), {(*found)[x], filters, bias});
}

Wires fold_into_product(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern weights = any_constant();
  static const Pattern product = op("MatMul", {x, weights});
  static const Pattern bias = any_constant();
  static const Pattern operand = any_constant();
  static const Pattern formula =
      one_of({one_of({product, product + bias}) * operand, product + bias + operand});
  const std::optional<Match> found = match(formula, node);
  if (!found || rank_of((*found)[weights]) != 2) return {};
  const bool scales = node.is("Mul");
  Wire* values = along_axis((*found)[operand], (*found)[product], -1, scales, builder);
  Wire* offsets =
      (*found)[bias] ? along_axis((*found)[bias], (*found)[product], -1, false, builder) : nullptr;
  if (!values || ((*found)[bias] && !offsets)) return {};
  Wire* result = (*found)[product];
  if (scales)
    result =
        builder.add_copy(found->node(product), {(*found)[x], builder.add("Mul", {(*found)[weights], values})})
            .front();
  return {offsets ? builder.add("Add", {result, builder.add(node.op_type, {offsets, values})}) : result};
}

Wires fold_pad_into_conv(const Node& node, Builder& builder) {
  const auto* conv = node.as<Conv>();
  const Node* source = produced_by(node.input(0), "Pad");
  const Pad* pad = source ? source->as<Pad>() : nullptr;
  if (!conv || !pad || pad->mode != Pad::Mode::kConstant || conv->window.pads_same()) return {};
  if (source->input(2) && scalar_value(source->input(2)) != 0.0) return {};
  const Ints pads = pad->pads({input_facts(*source), {}});
  const size_t rank = pads.size() / 2;
  Ints merged;
  for (size_t i = 0; i < pads.size(); ++i) {
    const size_t axis = i % rank;
    if (axis < 2 ? pads[i] != 0 : pads[i] < 0) return {};
    if (axis >= 2)
      merged.push_back(pads[i] +
                       (i < rank ? conv->window.pad_begin(axis - 2) : conv->window.pad_end(axis - 2)));
  }
  Attributes attributes = node.attributes;
  set_attribute(attributes, "auto_pad", std::string("NOTSET"));
  set_attribute(attributes, "pads", merged);
  return {builder.add("Conv", {source->input(0), node.input(1), node.input(2)}, std::move(attributes))};
}

/// Exporters flatten the leading axes for Gemm and restore them after it, which would part it from its
/// epilogue.
Wires fold_flattening_into_product(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern flat = one_of({op("Reshape", {x}), op("Flatten", {x})});
  static const Pattern weights = any_constant();
  static const Pattern product = op("MatMul", {flat, weights});
  static const Pattern bias = any_constant();
  static const Pattern formula = op("Reshape", {one_of({product, product + bias})});
  const std::optional<Match> found = match(formula, node);
  if (!found || rank_of((*found)[weights]) != 2 || ((*found)[bias] && rank_of((*found)[bias]) > 1)) return {};
  const Dims& source = shape_of((*found)[x]);
  if (source.empty() || rank_of((*found)[flat]) != 2 || source.back() != shape_of((*found)[flat]).back())
    return {};
  Wire* result = builder.add("MatMul", {(*found)[x], (*found)[weights]});
  if ((*found)[bias]) result = builder.add("Add", {result, (*found)[bias]});
  return shape_of(result) == shape_of(node.output()) ? Wires{result} : Wires{};
}

const RuleRegistration kRegistration{
    Stage::kFold,
    {
        {"fold_flattening_into_product", {"Reshape"}, fold_flattening_into_product},
        {"fold_into_conv", {"Mul", "Add"}, fold_into_conv},
        {"fold_into_product", {"Mul", "Add"}, fold_into_product},
        {"fold_pad_into_conv", {"Conv"}, fold_pad_into_conv},
    }};

}  // namespace
}  // namespace sardonyx
