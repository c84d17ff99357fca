// Rules that recover activations from the patterns that exporters write for them.

#include <cmath>
#include <numbers>

#include "ops/elementwise/unary.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

/// Only float32 qualifies: in other types the patterns' constants are not quite the function's.
Proposal activation(const Node& node, Builder& builder, std::string_view op_type, Wire* input,
                    Attributes attributes = {}) {
  if (input->fact.dtype != DType::kFloat32) return is_not_float32(*input);
  if (rank_of(input) != rank_of(node.output()))
    return Decline{"one of its constants adds axes to the result"};
  return {builder.add(op_type, {input}, std::move(attributes))};
}

/// x * (curve + 1) / 2
Pattern gated(const Pattern& x, const Pattern& curve) {
  return one_of({x * (curve + 1.0) * 0.5, x * (curve * 0.5 + 0.5), x * ((curve + 1.0) / 2.0),
                 x * (curve + 1.0) / 2.0, (x / 2.0) * (curve + 1.0)});
}

Proposal fuse_gelu(const Node& node, Builder& builder) {
  using std::numbers::sqrt2;
  static const Pattern x;
  static const Pattern gelu = gated(x, op("Erf", {one_of({x / sqrt2, x * (1 / sqrt2)})}));
  const MatchResult found = match(gelu, node);
  if (!found) return found.decline;
  return activation(node, builder, "Gelu", (*found)[x]);
}

Proposal fuse_gelu_tanh(const Node& node, Builder& builder) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  static const Pattern x;
  static const Pattern cubic = one_of({kCubic * op("Pow", {x, 3.0}), kCubic * x * x * x});
  static const Pattern square = one_of({kCubic * op("Pow", {x, 2.0}), kCubic * x * x});
  static const Pattern gelu =
      gated(x, op("Tanh", {one_of({kSlope * (x + cubic), kSlope * x * (1.0 + square)})}));
  const MatchResult found = match(gelu, node);
  if (!found) return found.decline;
  return activation(node, builder, "Gelu", (*found)[x], {{"approximate", std::string("tanh")}});
}

Proposal fuse_swish(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern alpha = any_scalar();
  static const Pattern swish = x * op("Sigmoid", {one_of({x, alpha * x})});
  const MatchResult found = match(swish, node);
  if (!found) return found.decline;
  const auto factor = static_cast<float>((*found)[alpha] ? found->scalar(alpha) : 1);
  return activation(node, builder, "Swish", (*found)[x], {{"alpha", factor}});
}

Proposal fuse_hard_swish(const Node& node, Builder& builder) {
  static const Pattern x;
  static const Pattern gate = op("HardSigmoid", {x});
  static const Pattern ramp = op("Clip", {x + 3.0, 0.0, 6.0});
  static const Pattern hard_swish =
      one_of({x * gate, x * ramp / 6.0, x * (ramp / 6.0), (x / 6.0) * ramp, x * ramp * (1.0 / 6)});
  const MatchResult found = match(hard_swish, node);
  if (!found) return found.decline;
  if ((*found)[gate]) {
    // Paddle writes a sixth as 0.1666667, which is two steps of float32 away.
    const UnaryOp& line = *found->node(gate).as<UnaryOp>();
    if (!(std::abs(line.alpha * 6.0 - 1) < 3e-7) || line.beta != 0.5F)
      return Decline{"its HardSigmoid is not x / 6 + 0.5"};
  }
  return activation(node, builder, "HardSwish", (*found)[x]);
}

const RuleRegistration kRegistration{Stage::kRecognize,
                                     Priority{20},
                                     {
                                         {"fuse_gelu", {"Mul", "Div"}, fuse_gelu},
                                         {"fuse_gelu_tanh", {"Mul", "Div"}, fuse_gelu_tanh},
                                         {"fuse_hard_swish", {"Mul", "Div"}, fuse_hard_swish},
                                         {"fuse_swish", {"Mul"}, fuse_swish},
                                     }};

}  // namespace
}  // namespace sardonyx
