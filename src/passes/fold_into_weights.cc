// Rules that move constant scales, biases and padding into a convolution or a product. BatchNormalization
// arrives here as a Mul and an Add.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/error.h"
#include "passes/arguments.h"
#include "passes/fold_into_weights.h"
#include "passes/pattern.h"
#include "passes/rule.h"

namespace sardonyx {
namespace {

/// The elements of a constant, as a vector, if it varies only along `axis` of `result` and does not
/// enlarge it.
Wire* along_axis(const Wire* constant, const Wire* result, int64_t axis, Builder& builder) {
  const Tensor& tensor = *constant->constant();
  const Dims& shape = shape_of(result);
  if (!is_foldable(tensor.dtype()) || tensor.rank() > shape.size() || shape.empty()) return nullptr;
  const size_t position = normalize_axis(axis, shape.size());
  const size_t missing = shape.size() - tensor.rank();
  const int64_t length = position >= missing ? tensor.shape()[position - missing] : 1;
  if (length != tensor.size() || (length != 1 && shape[position] != length)) return nullptr;
  return builder.compute(
      "Expand", {builder.constant(tensor.reshaped({length})), builder.ints({shape[position].value()})});
}

/// A huge factor could overflow the weights.
bool may_scale(const Wire* weights, const Wire* factors, const Builder& builder) {
  constexpr double kLargestFactor = 1e12;
  const auto is_tame = [](double factor) { return std::abs(factor) < kLargestFactor; };
  return builder.may_rewrite(weights) && std::ranges::all_of(to_doubles(*factors->constant()), is_tame);
}

/// Conv has a filter in each row of its weights. ConvTranspose has a group's filters along axis 1.
Wire* scaled_filters(const Node& conv, Wire* factors, Builder& builder) {
  const Tensor& weights = *conv.input(1)->constant();
  const int64_t groups = conv.is("Conv") ? weights.dim(0) : attribute_or<int64_t>(conv, "group", 1);
  const int64_t columns = conv.is("Conv") ? 1 : weights.dim(1);
  require(weights.size() > 0, "there are no weights");
  const int64_t rows = weights.dim(0) / groups;
  const Tensor grouped = weights.reshaped({groups, rows, columns, weights.size() / weights.dim(0) / columns});
  const Tensor spread = factors->constant()->reshaped({groups, 1, columns, 1});
  const Wire* scaled = builder.compute("Mul", {builder.constant(grouped), builder.constant(spread)});
  return builder.constant(scaled->constant()->reshaped(weights.shape()));
}

Wires fold_into_conv(const Node& node, Builder& builder) {
  static const Pattern conv = one_of({op("Conv", {}), op("ConvTranspose", {})});
  static const Pattern operand = any_constant();
  static const Pattern formula = one_of({conv * operand, conv + operand});
  const std::optional<Match> found = match(formula, node);
  Wire* values = found ? along_axis((*found)[operand], (*found)[conv], 1, builder) : nullptr;
  if (!values) return {};
  return node.is("Mul") ? scaled_and_shifted(found->node(conv), values, nullptr, builder)
                        : scaled_and_shifted(found->node(conv), nullptr, values, builder);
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
  Wire* values = along_axis((*found)[operand], (*found)[product], -1, builder);
  Wire* offsets = (*found)[bias] ? along_axis((*found)[bias], (*found)[product], -1, builder) : nullptr;
  if (!values || ((*found)[bias] && !offsets)) return {};
  if (scales && !may_scale((*found)[weights], values, builder)) return {};
  Wire* result = (*found)[product];
  if (scales)
    result = builder
                 .add_copy(found->node(product),
                           {(*found)[x], builder.compute("Mul", {(*found)[weights], values})})
                 .front();
  return {offsets ? builder.add("Add", {result, builder.compute(node.op_type, {offsets, values})}) : result};
}

Wires fold_pad_into_conv(const Node& node, Builder& builder) {
  const Node* pad = produced_by(node.input(0), "Pad");
  if (!pad || rank_of(node.input(1)) < 2) return {};
  const Padding padding = padding_of(*pad);
  if (padding.value != 0.0) return {};
  Attributes attributes = node.attributes;
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "auto_pad"; });
  set_attribute(attributes, "pads", merged_pads(node, padding, rank_of(node.input(1)) - 2));
  Wires inputs = node.inputs();
  inputs[0] = pad->input(0);
  return {builder.add("Conv", inputs, std::move(attributes))};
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

Wires scaled_and_shifted(const Node& conv, Wire* factors, Wire* shifts, Builder& builder) {
  Wire* weights = conv.input(1);
  Wire* bias = conv.input(2);
  if (bias && !bias->constant()) return {};
  if (factors) {
    if (!weights->constant() || !may_scale(weights, factors, builder)) return {};
    weights = scaled_filters(conv, factors, builder);
    if (bias) bias = builder.compute("Mul", {bias, factors});
  }
  if (shifts) bias = bias ? builder.compute("Add", {bias, shifts}) : shifts;
  return builder.add_copy(conv, bias ? Wires{conv.input(0), weights, bias} : Wires{conv.input(0), weights});
}

}  // namespace sardonyx
