#include "passes/fuse/term_function.h"

#include <cmath>

#include "ops/elementwise/binary.h"
#include "ops/elementwise/clip.h"
#include "ops/elementwise/unary.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

std::optional<float> constant_bound(const Fused::Term& clip, const Node& node, size_t position,
                                    float if_omitted) {
  if (position >= clip.arguments.size() || clip.arguments[position] == Fused::kOmitted) return if_omitted;
  // The result of an earlier term is no input, so this is null for it.
  const Wire* bound = node.input(clip.arguments[position]);
  const std::optional<double> value = scalar_value(bound);
  if (!value || !is_float(bound->fact.dtype) || std::isnan(*value)) return std::nullopt;
  return static_cast<float>(*value);
}

}  // namespace

std::optional<ElementFunction> function_of(const Op* op) {
  if (const auto* unary = dynamic_cast<const UnaryOp*>(op))
    return ElementFunction{unary->function, unary->alpha, unary->beta};
  if (const auto* binary = dynamic_cast<const BinaryOp*>(op)) return ElementFunction{binary->function};
  if (dynamic_cast<const Clip*>(op)) return ElementFunction{Opcode::kClip};
  return std::nullopt;
}

std::optional<ElementFunction> function_of(const Fused::Term& term, const Node& node) {
  const std::optional<ElementFunction> function = function_of(term.op.get());
  if (!function || function->opcode != Opcode::kClip) return function;
  const std::optional<float> lowest = constant_bound(term, node, 1, -HUGE_VALF);
  const std::optional<float> highest = constant_bound(term, node, 2, HUGE_VALF);
  if (!lowest || !highest) return function;
  return ElementFunction{.opcode = Opcode::kClamp, .alpha = *lowest, .beta = *highest};
}

}  // namespace sardonyx
