#include "ops/elementwise/symbolic.h"

#include <utility>

#include "graph/assumptions.h"

namespace sardonyx {
namespace {

/// Polynomials do not wrap, so they stand only for arithmetic that stays well inside its type.
bool is_moderate(const Dim& operand, DType dtype) {
  const int64_t limit = int64_t{1} << (bit_width(dtype) / 2 - 1);
  return !operand.is_known() || (operand.value() >= -limit && operand.value() <= limit);
}

/// Whether a difference with it stays clear of overflow.
bool is_comparable(const Dim& operand) {
  constexpr int64_t kLimit = int64_t{1} << 62;
  return !operand.is_known() || (operand.value() > -kLimit && operand.value() < kLimit);
}

Dim less(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return a.value() < b.value() ? 1 : 0;
  if ((b - a - 1).is_nonnegative()) return 1;
  if ((a - b).is_nonnegative()) return 0;
  return is_comparable(a) && is_comparable(b) ? min(max(b - a, 0), 1) : Dim::symbol("", 0);
}

Dim equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  const Dim below = less(a, b);
  const Dim above = less(b, a);
  return below == 1 || above == 1 ? 0 : max(1 - below - above, 0);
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

Dim as_int32(const Dim& value) {
  if (value.is_known()) return static_cast<int32_t>(value.value());
  const auto fits = [](std::span<const Ints> lists) { return std::in_range<int32_t>(lists[0][0]); };
  if (assume({{{value}}, fits})) return value;
  constexpr int64_t kHalf = int64_t{1} << 31;
  return value - floor_div(value + kHalf, 2 * kHalf) * (2 * kHalf);
}

std::optional<Dim> apply_symbolically(Opcode function, DType dtype, const Dim& a, const Dim& b) {
  using enum Opcode;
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
  const auto in_type = [&](const Dim& value) { return dtype == DType::kInt32 ? as_int32(value) : value; };
  if (function == kAdd) return in_type(a + b);
  if (function == kSub) return in_type(a - b);
  if (function == kMul) return in_type(a * b);
  if (b == 0) return std::nullopt;
  if (function == kMod) return a - floor_div(a, b) * b;
  if (function != kDiv && function != kFmod) return std::nullopt;
  const std::optional<Dim> quotient = truncated_quotient(a, b);
  return quotient && function == kFmod ? a - *quotient * b : quotient;
}

}  // namespace sardonyx
