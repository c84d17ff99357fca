#include "ops/elementwise/symbolic.h"

namespace sardonyx {
namespace {

/// Polynomials do not wrap, so they stand only for arithmetic that stays well inside its type.
bool is_moderate(const Dim& operand, DType dtype) {
  const int64_t limit = int64_t{1} << (bit_width(dtype) / 2 - 1);
  return !operand.is_known() || (operand.value() >= -limit && operand.value() <= limit);
}

Dim undecided() { return Dim::symbol("", 0); }

Dim less(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return a.value() < b.value() ? 1 : 0;
  if ((b - a - 1).is_nonnegative()) return 1;
  return (a - b).is_nonnegative() ? 0 : undecided();
}

Dim equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  return less(a, b) == 1 || less(b, a) == 1 ? 0 : undecided();
}

std::optional<int> sign_of(const Dim& value) {
  if (value.is_nonnegative()) return 1;
  if ((0 - value).is_nonnegative()) return -1;
  return std::nullopt;
}

std::optional<Dim> truncated_quotient(const Dim& a, const Dim& b) {
  const std::optional<int> a_sign = sign_of(a);
  const std::optional<int> b_sign = sign_of(b);
  if (a_sign && b_sign) return floor_div(a * *a_sign, b * *b_sign) * (int64_t{*a_sign} * *b_sign);
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

}  // namespace

std::optional<Dim> apply_symbolically(BinaryOp::Function function, DType dtype, const Dim& a, const Dim& b) {
  using enum BinaryOp::Function;
  switch (function) {
    case kMax: return max(a, b);
    case kMin: return min(a, b);
    case kAnd: return a * b;
    case kOr: return a + b - a * b;
    case kXor: return a + b - a * b * 2;
    case kEqual: return equal(a, b);
    case kLess: return less(a, b);
    case kGreater: return less(b, a);
    case kLessOrEqual: return 1 - less(b, a);
    case kGreaterOrEqual: return 1 - less(a, b);
    default: break;
  }
  if (!is_integer(dtype) || !is_moderate(a, dtype) || !is_moderate(b, dtype)) return std::nullopt;
  if (function == kAdd) return a + b;
  if (function == kSub) return a - b;
  if (function == kMul) return a * b;
  if (b == 0) return std::nullopt;
  if (function == kMod) return a - floor_div(a, b) * b;
  if (function != kDiv && function != kFmod) return std::nullopt;
  const std::optional<Dim> quotient = truncated_quotient(a, b);
  return quotient && function == kFmod ? a - *quotient * b : quotient;
}

}  // namespace sardonyx
