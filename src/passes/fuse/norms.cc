// Rules that recover layer and RMS normalisation from their patterns: first the bare normalisation, and then
// the gain and the shift that follow it.

#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/inference.h"
#include "ops/nn/normalization.h"
#include "ops/reduce/reduce.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

/// x / sqrt(mean(x * x) + epsilon)
struct Normalised {
  explicit Normalised(const Pattern& x)
      : mean_square(op("ReduceMean", {one_of({op("Pow", {x, 2.0}), x * x})})) {
    const Pattern sum = mean_square + epsilon;
    const Pattern root = op("Sqrt", {sum});
    pattern = one_of({x / root, x * one_of({op("Reciprocal", {root}), 1.0 / root, op("Pow", {sum, -0.5})})});
  }

  Pattern mean_square;
  Pattern epsilon = any_scalar();
  Pattern pattern;
};

/// How many axes a mean is over, if they are the last ones and are kept; otherwise zero.
int64_t trailing_axes(const Node& mean) {
  const Reduce& reduce = *mean.as<Reduce>();
  const std::vector<const Fact*> facts = input_facts(mean);
  const Ints axes = reduce.axes({facts, {}});
  const bool is_trailing = !axes.empty() && axes.front() + axes.size() == rank_of(mean.input(0));
  return reduce.keep_dims && is_trailing ? std::ssize(axes) : 0;
}

Proposal bare_norm(const Node& node, Builder& builder, std::string_view op_type, Wire* x, int64_t axes,
                   double epsilon) {
  if (axes == 0) return Decline{"its mean is not over the last axes, or does not keep them"};
  // The operators compute in float32, so any other type would be rounded differently.
  if (x->fact.dtype != DType::kFloat32) return is_not_float32(*x);
  if (rank_of(x) != rank_of(node.output())) return Decline{"one of its constants adds axes to the result"};
  const Tensor ones =
      broadcast_to(scalar_tensor(DType::kFloat32, 1), to_shape(std::span(shape_of(x)).last(axes)));
  return {builder.add(op_type, {x, builder.constant(ones)},
                      {{"axis", -axes}, {"epsilon", static_cast<float>(epsilon)}})};
}

Proposal fuse_layer_norm(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern mean = op("ReduceMean", {x});
  static const Normalised norm(x - mean);
  const MatchResult found = match(norm.pattern, node);
  if (!found) return found.decline;
  const int64_t axes = trailing_axes(found->node(mean));
  if (axes != trailing_axes(found->node(norm.mean_square)))
    return Decline{"its mean and its variance are not over the same last axes"};
  return bare_norm(node, builder, "LayerNormalization", (*found)[x], axes, found->scalar(norm.epsilon));
}

Proposal fuse_rms_norm(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Normalised norm(x);
  const MatchResult found = match(norm.pattern, node);
  if (!found) return found.decline;
  return bare_norm(node, builder, "RMSNormalization", (*found)[x],
                   trailing_axes(found->node(norm.mean_square)), found->scalar(norm.epsilon));
}

/// The operands of a Mul or an Add: a constant, and the result of a norm with a constant gain and no shift.
struct NormAndConstant {
  const Node& norm;
  const Tensor& constant;

  const Tensor& gain() const { return *norm.input(1)->constant(); }
};

std::optional<NormAndConstant> find_norm_and_constant(const Node& node) {
  const size_t side = node.input(0)->constant() ? 1 : 0;
  const Node* norm = node.input(side)->producer();
  const Tensor* constant = node.input(1 - side)->constant();
  if (!constant || !norm || !norm->as<LayerNorm>() || norm->input(2) || !norm->input(1)->constant())
    return std::nullopt;
  return NormAndConstant{*norm, *constant};
}

/// The constant in the shape of the gain, unless it varies along another axis or enlarges the result.
std::optional<Tensor> shaped_like_gain(const NormAndConstant& found) {
  if (found.constant.rank() > rank_of(found.norm.output())) return std::nullopt;
  const Shape& target = found.gain().shape();
  Shape shape = found.constant.shape();
  while (shape.size() > target.size() && shape.front() == 1) shape.erase(shape.begin());
  const auto fits = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  if (shape.size() > target.size() || !std::equal(shape.rbegin(), shape.rend(), target.rbegin(), fits))
    return std::nullopt;
  return broadcast_to(found.constant.reshaped(shape), target);
}

/// Makes the norm again, on `inputs` followed by the constant.
Proposal absorb_constant(const NormAndConstant& found, Builder& builder, Wires inputs) {
  const Node& norm = found.norm;
  if (norm.outputs().size() != 1) return Decline{"the norm also gives its statistics"};
  if (!norm.output()->has_one_use()) return has_another_reader(*norm.output());
  if (norm.input(0)->fact.dtype != DType::kFloat32) return is_not_float32(*norm.input(0));
  if (found.constant.dtype() != DType::kFloat32) return is_not_float32(*norm.output());
  const std::optional<Tensor> constant = shaped_like_gain(found);
  if (!constant) return Decline{"the constant does not have the shape of the norm's gain"};
  inputs.push_back(builder.constant(*constant));
  // The new node stands for the old one and more, so it is not a copy.
  const LayerNorm& op = *norm.as<LayerNorm>();
  return {builder.add(op.is_rms ? "RMSNormalization" : "LayerNormalization", inputs,
                      {{"axis", op.axis}, {"epsilon", op.epsilon}})};
}

Proposal fuse_norm_gain(const Node& node, Builder& builder) {
  const std::optional<NormAndConstant> found = find_norm_and_constant(node);
  const auto is_one = [](double gain) { return gain == 1; };
  if (!found || !std::ranges::all_of(to_doubles(found->gain()), is_one)) return {};
  return absorb_constant(*found, builder, {found->norm.input(0)});
}

Proposal fuse_norm_shift(const Node& node, Builder& builder) {
  const std::optional<NormAndConstant> found = find_norm_and_constant(node);
  if (!found || found->norm.as<LayerNorm>()->is_rms) return {};
  return absorb_constant(*found, builder, {found->norm.input(0), found->norm.input(1)});
}

// A layer norm is also the RMS norm of a difference, so it is listed first.
const RuleRegistration kRegistration{Stage::kRecognize,
                                     Priority{10},
                                     {
                                         {"fuse_layer_norm", {"Div", "Mul"}, fuse_layer_norm},
                                         {"fuse_norm_gain", {"Mul"}, fuse_norm_gain},
                                         {"fuse_norm_shift", {"Add"}, fuse_norm_shift},
                                         {"fuse_rms_norm", {"Div", "Mul"}, fuse_rms_norm},
                                     }};

}  // namespace
}  // namespace sardonyx
