// Rules that move constant scales, biases and padding into a convolution or a product. BatchNormalization
// arrives here as a Mul and an Add.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/error.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/fuse/fold_into_weights.h"
#include "passes/fuse/fold_safety.h"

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

std::vector<double> values_of(const Wire* constant) {
  return constant ? to_doubles(*constant->constant()) : std::vector<double>();
}

/// As a FoldTarget sees the weights. Conv has a filter in each row; ConvTranspose has a group's along axis 1.
std::array<int64_t, 4> filter_shape(const Node& conv) {
  const Tensor& weights = *conv.input(1)->constant();
  require(weights.rank() > 2 && weights.size() > 0, "there are no weights");
  const int64_t groups = conv.is("Conv") ? weights.dim(0) : attribute_or<int64_t>(conv, "group", 1);
  require(groups > 0 && weights.dim(0) % groups == 0, "the groups do not divide the weights");
  const int64_t columns = conv.is("Conv") ? 1 : weights.dim(1);
  return {groups, weights.dim(0) / groups, columns, weights.size() / weights.dim(0) / columns};
}

FoldTarget fold_target(const Node& conv, const Wire* bias, size_t filters) {
  const std::array<int64_t, 4> shape = filter_shape(conv);
  require(shape[0] * shape[2] == static_cast<int64_t>(filters) &&
              (!bias || bias->constant()->size() == static_cast<int64_t>(filters)),
          "the constants do not fit the filters");
  return {*conv.input(1)->constant(), shape, values_of(bias)};
}

Wire* scaled_filters(const Node& conv, Wire* factors, Builder& builder) {
  const Tensor& weights = *conv.input(1)->constant();
  const auto [groups, rows, columns, taps] = filter_shape(conv);
  const Tensor grouped = weights.reshaped({groups, rows, columns, taps});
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
  const Tensor& matrix = *(*found)[weights]->constant();
  const FoldTarget target(matrix, {1, matrix.dim(0), matrix.dim(1), 1}, values_of(offsets));
  const std::vector<double> numbers = values_of(values);
  if (!scales && !target.may_shift(numbers)) return {};
  // The bias of a product often centres raw features, and one more step of its epilogue costs little.
  if (scales && offsets && !std::ranges::all_of(numbers, is_power_of_two)) return {};
  if (scales && !(builder.may_rewrite((*found)[weights]) && target.may_scale(numbers))) return {};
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
  const auto allows = [&](bool (FoldTarget::*may)(std::span<const double>) const, const Wire* values) {
    const std::vector<double> numbers = values_of(values);
    return conv.input(1)->constant() && (fold_target(conv, bias, numbers.size()).*may)(numbers);
  };
  if (factors) {
    if (!allows(&FoldTarget::may_scale, factors) || !builder.may_rewrite(weights)) return {};
    weights = scaled_filters(conv, factors, builder);
    if (bias) bias = builder.compute("Mul", {bias, factors});
  }
  if (shifts && bias && !allows(&FoldTarget::may_shift, shifts)) return {};
  if (shifts) bias = bias ? builder.compute("Add", {bias, shifts}) : shifts;
  return builder.add_copy(conv, bias ? Wires{conv.input(0), weights, bias} : Wires{conv.input(0), weights});
}

bool may_scale_input(const Node& conv, double factor) {
  const std::array<int64_t, 4> shape = filter_shape(conv);
  const std::vector<double> factors(shape[0] * shape[2], factor);
  return fold_target(conv, nullptr, factors.size()).may_scale(factors);
}

}  // namespace sardonyx
