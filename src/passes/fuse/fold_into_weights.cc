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

constexpr const char* kInaccurateScale = "scaling the weights and the bias would cost accuracy or range";
constexpr const char* kInaccurateShift = "adding the constant to the bias would cost accuracy";
constexpr const char* kSharedWeights = "the weights have another reader, and would have to be held twice";

/// Why along_axis() gave nothing.
Decline unsuitable(const Wire* constant) {
  const DType dtype = constant->fact.dtype;
  if (!is_foldable(dtype))
    return {format_text("the type is {}, and only float32 and float64 are folded", dtype)};
  return {"the constant is neither a single number nor one for each output channel"};
}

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

Proposal fold_into_conv(const Node& node, Builder& builder) {
  static const Pattern conv = one_of({op("Conv", {}), op("ConvTranspose", {})});
  static const Pattern operand = any_constant();
  static const Pattern pattern = one_of({conv * operand, conv + operand});
  const MatchResult found = match(pattern, node);
  if (!found) return found.decline;
  Wire* values = along_axis((*found)[operand], (*found)[conv], 1, builder);
  if (!values) return unsuitable((*found)[operand]);
  return node.is("Mul") ? scaled_and_shifted(found->node(conv), values, nullptr, builder)
                        : scaled_and_shifted(found->node(conv), nullptr, values, builder);
}

Proposal fold_into_product(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern weights = any_constant();
  static const Pattern product = op("MatMul", {x, weights});
  static const Pattern bias = any_constant();
  static const Pattern operand = any_constant();
  static const Pattern pattern =
      one_of({one_of({product, product + bias}) * operand, product + bias + operand});
  const MatchResult found = match(pattern, node);
  if (!found) return found.decline;
  if (rank_of((*found)[weights]) != 2) return Decline{"the weights are not a matrix"};
  const bool scales = node.is("Mul");
  Wire* values = along_axis((*found)[operand], (*found)[product], -1, builder);
  Wire* offsets = (*found)[bias] ? along_axis((*found)[bias], (*found)[product], -1, builder) : nullptr;
  if (!values) return unsuitable((*found)[operand]);
  if ((*found)[bias] && !offsets) return unsuitable((*found)[bias]);
  const Tensor& matrix = *(*found)[weights]->constant();
  const FoldTarget target(matrix, {1, matrix.dim(0), matrix.dim(1), 1}, values_of(offsets));
  const std::vector<double> numbers = values_of(values);
  if (!scales) {
    if (!target.may_shift(numbers)) return Decline{kInaccurateShift};
    return {builder.add("Add", {(*found)[product], builder.compute("Add", {offsets, values})})};
  }
  // The bias of a product often centres raw features, and one more step of its epilogue costs little.
  if (offsets && !std::ranges::all_of(numbers, is_power_of_two))
    return Decline{"the factor is not a power of two, so scaling the bias could cost accuracy"};
  if (!builder.may_rewrite((*found)[weights])) return Decline{kSharedWeights};
  if (!target.may_scale(numbers)) return Decline{kInaccurateScale};
  Wire* scaled_weights = builder.compute("Mul", {(*found)[weights], values});
  Wire* result = builder.add_copy(found->node(product), {(*found)[x], scaled_weights}).front();
  return {offsets ? builder.add("Add", {result, builder.compute("Mul", {offsets, values})}) : result};
}

Proposal fold_pad_into_conv(const Node& node, Builder& builder) {
  const Node* pad = produced_by(node.input(0), "Pad");
  if (!pad || rank_of(node.input(1)) < 2) return {};
  const Padding padding = padding_of(*pad);
  if (padding.value != 0.0) return Decline{"the Pad does not fill with a constant zero"};
  Attributes attributes = node.attributes;
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "auto_pad"; });
  set_attribute(attributes, "pads", merged_pads(node, padding, rank_of(node.input(1)) - 2));
  Wires inputs = node.inputs();
  inputs[0] = pad->input(0);
  return {builder.add("Conv", inputs, std::move(attributes))};
}

/// Exporters flatten the leading axes for Gemm and restore them after it, which would part it from its
/// epilogue.
Proposal fold_flattening_into_product(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern flat = one_of({op("Reshape", {x}), op("Flatten", {x})});
  static const Pattern weights = any_constant();
  static const Pattern product = op("MatMul", {flat, weights});
  static const Pattern bias = any_constant();
  static const Pattern pattern = op("Reshape", {one_of({product, product + bias})});
  const MatchResult found = match(pattern, node);
  if (!found) return found.decline;
  if (rank_of((*found)[weights]) != 2 || ((*found)[bias] && rank_of((*found)[bias]) > 1)) return {};
  const Dims& source = shape_of((*found)[x]);
  if (source.empty() || rank_of((*found)[flat]) != 2 || source.back() != shape_of((*found)[flat]).back())
    return {};
  Wire* result = builder.add("MatMul", {(*found)[x], (*found)[weights]});
  if ((*found)[bias]) result = builder.add("Add", {result, (*found)[bias]});
  if (shape_of(result) != shape_of(node.output())) return {};
  return {result};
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

Proposal scaled_and_shifted(const Node& conv, Wire* factors, Wire* shifts, Builder& builder) {
  Wire* weights = conv.input(1);
  Wire* bias = conv.input(2);
  if (bias && !bias->constant()) return Decline{"the bias is not constant"};
  // A shift can become the bias of any convolution that has none.
  if ((factors || bias) && !weights->constant()) return Decline{"the weights are not constant"};
  if (factors) {
    const std::vector<double> numbers = values_of(factors);
    if (!fold_target(conv, bias, numbers.size()).may_scale(numbers)) return Decline{kInaccurateScale};
    if (!builder.may_rewrite(weights)) return Decline{kSharedWeights};
    weights = scaled_filters(conv, factors, builder);
    if (bias) bias = builder.compute("Mul", {bias, factors});
  }
  if (shifts && bias) {
    const std::vector<double> numbers = values_of(shifts);
    if (!fold_target(conv, bias, numbers.size()).may_shift(numbers)) return Decline{kInaccurateShift};
    bias = builder.compute("Add", {bias, shifts});
  } else if (shifts) {
    bias = shifts;
  }
  return builder.add_copy(conv, bias ? Wires{conv.input(0), weights, bias} : Wires{conv.input(0), weights});
}

bool may_scale_input(const Node& conv, double factor) {
  const std::array<int64_t, 4> shape = filter_shape(conv);
  const std::vector<double> factors(shape[0] * shape[2], factor);
  return fold_target(conv, nullptr, factors.size()).may_scale(factors);
}

}  // namespace sardonyx
