// Rules that make one standard operator of two.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/nn/pool.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"
#include "passes/fuse/fold_into_weights.h"
#include "passes/fuse/fold_safety.h"

namespace sardonyx {
namespace {

Proposal fold_batch_norm(const Node& node, Builder& builder) {
  const Node* conv = node.input(0)->producer();
  const DType dtype = node.input(0)->fact.dtype;
  const auto is_fixed = [](const Wire* wire) { return wire->constant() && wire->constant()->rank() == 1; };
  if (!conv || !(conv->is("Conv") || conv->is("ConvTranspose")) || !node.input(0)->has_one_use() ||
      !is_foldable(dtype) || node.outputs().size() != 1 ||
      attribute_or<int64_t>(node, "training_mode", 0) != 0 ||
      !std::all_of(node.inputs().begin() + 1, node.inputs().end(), is_fixed))
    return {};
  const auto parameter = [&](size_t index) { return to_doubles(*node.input(index)->constant()); };
  const std::vector<double> means = parameter(3);
  const std::vector<double> variances = parameter(4);
  std::vector<double> factors = parameter(1);
  std::vector<double> shifts = parameter(2);
  if (shifts.size() != factors.size() || means.size() != factors.size() || variances.size() != factors.size())
    return {};
  for (size_t i = 0; i < factors.size(); ++i) {
    factors[i] /= std::sqrt(variances[i] + attribute_or(node, "epsilon", 1e-5F));
    if (!(std::abs(means[i] * factors[i]) <= kLargestRoundedShift)) return {};
    shifts[i] -= means[i] * factors[i];
  }
  const auto vector = [&](const std::vector<double>& values) {
    return builder.constant(converted(Tensor::of({std::ssize(values)}, values), dtype));
  };
  return scaled_and_shifted(*conv, vector(factors), vector(shifts), builder);
}

/// One factor for the whole input leaves padding at zero, so it can move into the weights. Before a MatMul it
/// is left, since there it is usually the end of a GELU, which runtimes would then no longer recognise.
Wires fold_input_scale(const Node& node, Builder& builder) {
  constexpr double kLargestFactor = 1e6;
  double factor = 1;
  Wire* source = node.input(0)->has_one_use() ? unscaled(node.input(0), factor) : nullptr;
  Wire* weights = node.input(1);
  if (!source || !weights->constant() || !is_foldable(weights->fact.dtype) || !builder.may_rewrite(weights) ||
      rank_of(source) != rank_of(node.input(0)) ||
      std::abs(std::log(std::abs(factor))) > std::log(kLargestFactor) || !may_scale_input(node, factor))
    return {};
  Wires inputs = node.inputs();
  inputs[0] = source;
  inputs[1] = builder.compute("Mul", {weights, builder.scalar(weights->fact.dtype, factor)});
  return builder.add_copy(node, inputs);
}

/// A maximum ignores its own padding, so only padding that can never win may join it.
Wires fold_pad_into_pool(const Node& node, Builder& builder) {
  const Node* pad = produced_by(node.input(0), "Pad");
  const Pool& pool = *node.as<Pool>();
  if (!pad || node.outputs().size() != 1 || pool.window.ceil_mode) return {};
  const Padding padding = padding_of(*pad);
  Attributes attributes = node.attributes;
  if (node.is("AveragePool")) {
    const bool pads_itself = std::ranges::any_of(pool.window.pads, [](int64_t width) { return width != 0; });
    if (padding.value != 0.0 || (pads_itself && !pool.count_include_pad) || builder.opset() < 7) return {};
    set_attribute(attributes, "count_include_pad", int64_t{1});
  } else if (padding.value != -HUGE_VAL) {
    return {};
  }
  const Ints& kernel = pool.window.kernel_shape;
  const Ints pads = merged_pads(node, padding, kernel.size());
  // Runtimes refuse, or disagree on, a window that could lie wholly in the padding.
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= kernel[i % kernel.size()] || pool.window.dilation(i % kernel.size()) != 1) return {};
  }
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "auto_pad"; });
  set_attribute(attributes, "pads", pads);
  return {builder.add(node.op_type, {pad->input(0)}, std::move(attributes))};
}

Wires fuse_log_softmax(const Node& node, Builder& builder) {
  const Node* softmax = produced_by(node.input(0), "Softmax");
  if (!softmax || !node.input(0)->has_one_use()) return {};
  return {builder.add("LogSoftmax", softmax->inputs(), softmax->attributes)};
}

const RuleRegistration kRegistration{
    Stage::kOnRequest,
    {
        {"fold_batch_norm", {"BatchNormalization"}, fold_batch_norm},
        {"fold_input_scale", {"Conv", "ConvTranspose"}, fold_input_scale},
        {"fold_pad_into_pool", {"AveragePool", "MaxPool"}, fold_pad_into_pool},
        {"fuse_log_softmax", {"Log"}, fuse_log_softmax},
    }};

}  // namespace
}  // namespace sardonyx
