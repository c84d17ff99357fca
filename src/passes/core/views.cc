#include "passes/core/views.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/fused/lengths.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

/// Every subset of the symbolic axes is tried.
constexpr size_t kMostSymbolicAxes = 6;

std::optional<Regroup::Length> express(const Dim& length, const Dims& source) {
  if (length.is_known()) return Regroup::Length{{}, length.value()};
  Ints symbolic;
  for (int64_t axis = 0; axis < std::ssize(source) && symbolic.size() < kMostSymbolicAxes; ++axis) {
    if (!source[axis].is_known()) symbolic.push_back(axis);
  }
  for (unsigned subset = 1; subset < 1U << symbolic.size(); ++subset) {
    Ints axes;
    for (size_t i = 0; i < symbolic.size(); ++i) {
      if ((subset >> i & 1U) != 0) axes.push_back(symbolic[i]);
    }
    // Typical values suggest the ratio, and the symbols then prove it.
    const Dim whole = product(permuted(source, axes));
    if (whole == length) return Regroup::Length{axes};
    if (whole.hint() <= 0 || length.hint() <= 0) continue;
    const int64_t common = std::gcd(whole.hint(), length.hint());
    const int64_t factor = length.hint() / common;
    const int64_t divisor = whole.hint() / common;
    if (whole * factor == length * divisor) return Regroup::Length{axes, factor, divisor};
  }
  return std::nullopt;
}

}  // namespace

const Node* view_producer(const Wire* wire) {
  return wire->producer() && wire->producer()->op->is_view() ? wire->producer() : nullptr;
}

Wire* sole_source(Wire* wire) {
  while (wire->has_one_use() && view_producer(wire)) wire = wire->producer()->input(0);
  return wire->has_one_use() ? wire : nullptr;
}

Wire* unscaled(const Wire* wire, double& scale) {
  const Node* node = wire->producer();
  if (!node || !(node->is("Mul") || node->is("Div"))) return nullptr;
  const size_t side = node->is("Mul") && scalar_value(node->input(0)) ? 1 : 0;
  const std::optional<double> constant = scalar_value(node->input(1 - side));
  if (!constant || rank_of(node->input(side)) != rank_of(wire)) return nullptr;
  const double total = node->is("Mul") ? scale * *constant : scale / *constant;
  if (!(std::abs(total) >= 0x1p-126 && std::abs(total) < 0x1p127)) return nullptr;
  scale = total;
  return node->input(side);
}

std::optional<Dim> exact_quotient(const Dim& dividend, const Dim& divisor) {
  if (divisor == 0) return std::nullopt;
  const Dim quotient = floor_div(dividend, divisor);
  return quotient * divisor == dividend ? std::optional(quotient) : std::nullopt;
}

Wire* with_unit_lengths(Builder& builder, Wire* lengths, const Ints& axes) {
  const int64_t count = product(shape_of(lengths)).value();
  Ints choices = iota(count);
  for (const int64_t axis : axes) choices[axis] = count;
  return builder.add("Gather",
                     {formula::concat(builder, {lengths, builder.ints({1})}, 0), builder.ints(choices)});
}

bool can_regroup(const Dims& from, const Dims& to) {
  return std::ranges::all_of(to, [&](const Dim& length) { return express(length, from).has_value(); });
}

Wire* regrouped(Builder& builder, Wire* input, const Dims& shape) {
  if (shape_of(input) == shape) return input;
  if (!can_regroup(shape_of(input), shape)) throw NotKnownYet{};
  std::vector<Regroup::Length> lengths;
  for (const Dim& length : shape) lengths.push_back(*express(length, shape_of(input)));
  return builder.add_op("Regroup", share(new Regroup(std::move(lengths))), {input}).front();
}

}  // namespace sardonyx
