#pragma once

// Functions that have one formula for floats and doubles. V is a vector of either.

#include "cpu/kernels/float/double_math.h"
#include "cpu/kernels/float/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

template <class V>
HWY_INLINE V log1p(V x) {
  const V one = constant<V>(1);
  const V sum = x + one;
  // Gives back what the sum has rounded away.
  const auto is_regular = hn::And(sum > constant<V>(0), sum < infinity<V>());
  return hn::CopySign(log(sum) + hn::IfThenElseZero(is_regular, (x - (sum - one)) / sum), x);
}

HWY_INLINE Doubles softplus(Doubles x) { return at_least(x, doubles(0)) + log1p(exp(hn::Neg(hn::Abs(x)))); }

template <class V>
HWY_INLINE V atan(V x) {
  const V one = constant<V>(1);
  const V size = hn::Abs(x);
  const auto is_steep = size > one;
  const V t = hn::IfThenElse(is_steep, one / size, size);
  const V square = t * t;
  const V angle = hn::MulAdd(t * square, series(square, FormatOf<V>::kAtanSeries), t);
  return hn::CopySignToAbs(hn::IfThenElse(is_steep, constant<V>(std::numbers::pi / 2) - angle, angle), x);
}

template <class V>
HWY_INLINE V asin(V x) {
  const V one = constant<V>(1);
  return atan(x / hn::Sqrt((one - x) * (one + x)));
}

template <class V>
HWY_INLINE V acos(V x) {
  const V one = constant<V>(1);
  return constant<V>(2) * atan(hn::Sqrt((one - x) / (one + x)));
}

template <class V>
HWY_INLINE V tan(V x) {
  return sine_or_cosine<false>(x) / sine_or_cosine<true>(x);
}

/// exp(size) / 2, which is finite for longer than exp(size).
template <class V>
HWY_INLINE V half_exp(V size) {
  const V one = constant<V>(1);
  const auto [excess, n] = split_exponential(at_most(size, constant<V>(FormatOf<V>::kOverflowing + 1)));
  return scaled(excess + one, n - one);
}

template <class V>
HWY_INLINE V sinh(V x) {
  const V size = hn::Abs(x);
  const V grown = expm1(size);
  const V near_zero = constant<V>(0.5) * (grown + grown / (grown + constant<V>(1)));
  const auto is_far = size > constant<V>(20);
  if (HWY_LIKELY(hn::AllFalse(hn::DFromV<V>(), is_far))) return hn::CopySign(near_zero, x);
  return hn::CopySign(hn::IfThenElse(is_far, half_exp(size), near_zero), x);
}

template <class V>
HWY_INLINE V cosh(V x) {
  const V half = half_exp(hn::Abs(x));
  return half + constant<V>(0.25) / half;
}

/// log(1 + near), or log(2 size) where `size` is so large that its square might overflow.
template <class V>
HWY_INLINE V hyperbolic_angle(V size, V near) {
  const auto is_far = size > constant<V>(0x1p28);
  return log1p(hn::IfThenElse(is_far, size - constant<V>(1), near)) +
         hn::IfThenElseZero(is_far, constant<V>(std::numbers::ln2));
}

template <class V>
HWY_INLINE V asinh(V x) {
  const V one = constant<V>(1);
  const V size = hn::Abs(x);
  const V square = x * x;
  return hn::CopySign(hyperbolic_angle(size, size + square / (one + hn::Sqrt(one + square))), x);
}

template <class V>
HWY_INLINE V acosh(V x) {
  const V one = constant<V>(1);
  const V above = x - one;
  return nan_where(x < one, hyperbolic_angle(x, above + hn::Sqrt(above * (x + one))));
}

template <class V>
HWY_INLINE V atanh(V x) {
  const V size = hn::Abs(x);
  return hn::CopySign(constant<V>(0.5) * log1p((size + size) / (constant<V>(1) - size)), x);
}

template <class V>
HWY_INLINE V sign(V x) {
  const V size = hn::Abs(x);
  return hn::IfThenElse(size > constant<V>(0), hn::CopySignToAbs(constant<V>(1), x), size);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
