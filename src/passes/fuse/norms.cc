// Rules that recover layer and RMS normalisation from their formulas: first the bare normalisation, and then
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
    formula = one_of({x / root, x * one_of({op("Reciprocal", {root}), 1.0 / root, op("Pow", {sum, -0.5})})});
  }

  Pattern mean_square;
  Pattern epsilon = any_scalar();
  Pattern formula;
};

/// How many axes a mean is over, if they are the last ones and are kept; otherwise zero.
int64_t trailing_axes(const Node& mean) {
  const Reduce& reduce = *mean.as<Reduce>();
  const std::vector<const Fact*> facts = input_facts(mean);
  const Ints axes = reduce.axes({facts, {}});
  const bool is_trailing = !axes.empty() && axes.front() + axes.size() == rank_of(mean.input(0));
  return reduce.keep_dims && is_trailing ? std::ssize(axes) : 0;
}

Wires bare_norm(const Node& node, Builder& builder, std::string_view op_type, Wire* x, int64_t axes,
                double epsilon) {
  // The operators compute in float32, so any other type would be rounded differently.
  if (axes == 0 || x->fact.dtype != DType::kFloat32 || rank_of(x) != rank_of(node.output())) return {};
  const Tensor ones =
      broadcast_to(scalar_tensor(DType::kFloat32, 1), to_shape(std::span(shape_of(x)).last(axes)));
  return {builder.add(op_type, {x, builder.constant(ones)},
                      {{"axis", -axes}, {"epsilon", static_cast<float>(epsilon)}})};
}

Wires fuse_layer_norm(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern mean = op("ReduceMean", {x});
  static const Normalised norm(x - mean);
  const std::optional<Match> found = match(norm.formula, node);
  if (!found) return {};
  const int64_t axes = trailing_axes(found->node(mean));
  if (axes != trailing_axes(found->node(norm.mean_square))) return {};
  return bare_norm(node, builder, "LayerNormalization", (*found)[x], axes, found->scalar(norm.epsilon));
}

Wires fuse_rms_norm(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Normalised norm(x);
  const std::optional<Match> found = match(norm.formula, node);
  if (!found) return {};
  return bare_norm(node, builder, "RMSNormalization", (*found)[x],
                   trailing_axes(found->node(norm.mean_square)), found->scalar(norm.epsilon));
}

/// A norm without a shift and with a constant gain, whose result `node` alone combines with a constant.
struct NormAndConstant {
  const Node& norm;
  /// Broadcast to the shape of the gain.
  Tensor constant;
};

std::optional<NormAndConstant> find_norm_and_constant(const Node& node) {
  const size_t side = node.input(0)->constant() ? 1 : 0;
  const Node* norm = node.input(side)->producer();
  const Tensor* constant = node.input(1 - side)->constant();
  if (!constant || constant->dtype() != DType::kFloat32 || !norm || !norm->as<LayerNorm>() ||
      norm->outputs().size() != 1 || !norm->output()->has_one_use() || norm->input(2) ||
      !norm->input(1)->constant() || norm->input(0)->fact.dtype != DType::kFloat32 ||
      constant->rank() > rank_of(norm->output()))
    return std::nullopt;
  const Shape& target = norm->input(1)->constant()->shape();
  Shape shape = constant->shape();
  while (shape.size() > target.size() && shape.front() == 1) shape.erase(shape.begin());
  const auto fits = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  if (shape.size() > target.size() || !std::equal(shape.rbegin(), shape.rend(), target.rbegin(), fits))
    return std::nullopt;
  return NormAndConstant{*norm, broadcast_to(constant->reshaped(shape), target)};
}

/// The new node stands for the old one and more, so it is not a copy.
Wire* add_norm_like(const Node& norm, Builder& builder, const Wires& inputs) {
  const LayerNorm& op = *norm.as<LayerNorm>();
  return builder.add(op.is_rms ? "RMSNormalization" : "LayerNormalization", inputs,
                     {{"axis", op.axis}, {"epsilon", op.epsilon}});
}

Wires fuse_norm_gain(const Node& node, Builder& builder) {
  const std::optional<NormAndConstant> found = find_norm_and_constant(node);
  const auto is_one = [](float gain) { return gain == 1; };
  if (!found || !std::ranges::all_of(found->norm.input(1)->constant()->values<float>(), is_one)) return {};
  return {add_norm_like(found->norm, builder, {found->norm.input(0), builder.constant(found->constant)})};
}

Wires fuse_norm_shift(const Node& node, Builder& builder) {
  const std::optional<NormAndConstant> found = find_norm_and_constant(node);
  if (!found || found->norm.as<LayerNorm>()->is_rms) return {};
  const Node& norm = found->norm;
  return {add_norm_like(norm, builder, {norm.input(0), norm.input(1), builder.constant(found->constant)})};
}

// A layer norm is also the RMS norm of a difference; the order of the names gives it the first try.
const RuleRegistration kRegistration{Stage::kRecognize,
                                     {
                                         {"fuse_layer_norm", {"Div", "Mul"}, fuse_layer_norm},
                                         {"fuse_norm_gain", {"Mul"}, fuse_norm_gain},
                                         {"fuse_norm_shift", {"Add"}, fuse_norm_shift},
                                         {"fuse_rms_norm", {"Div", "Mul"}, fuse_rms_norm},
                                     }};

}  // namespace
}  // namespace sardonyx
