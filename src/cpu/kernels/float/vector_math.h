#pragma once

// Functions of each lane. docs/accuracy.md states their error bounds. The polynomials are minimax fits.

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

using IntTag = hn::RebindToSigned<Tag>;

inline constexpr float kLog2E = 1.44269504F;
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
// Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
inline constexpr float kExponentMagic = 12582912.0F + 127;

/// c0 + c1 x + c2 x^2 + ...
HWY_INLINE Vec polynomial(Vec /*x*/, float constant) { return splat(constant); }
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float constant, Rest... rest) {
  return hn::MulAdd(polynomial(x, rest...), x, splat(constant));
}

/// 2^n from n + kExponentMagic: zero for n = -127, and infinity for n = 128.
HWY_INLINE Vec power_of_two(Vec magic_sum) {
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(IntTag(), magic_sum)));
}

/// exp(x) / 2^n, for the integer n nearest x / ln 2.
HWY_INLINE Vec exp_fraction(Vec x, Vec n) {
  const Vec r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  return polynomial(r, 1.0F, 0.999999702F, 0.499991506F, 0.166676357F, 0.0418979302F, 0.00829031505F);
}

/// For x up to 89. Results below 1e-38 become zero, and those above 2.4e38 infinity.
HWY_INLINE Vec exp_bounded(Vec x) {
  x = at_least(x, splat(-88.0F));
  const Vec sum = hn::MulAdd(x, splat(kLog2E), splat(kExponentMagic));
  return exp_fraction(x, sum - splat(kExponentMagic)) * power_of_two(sum);
}

HWY_INLINE Vec exp(Vec x) {
  x = clamp(x, splat(-104.0F), splat(89.0F));
  const Vec magic = splat(kExponentMagic);
  const Vec n = hn::MulAdd(x, splat(kLog2E), magic) - magic;
  // Two factors, since 2^n alone may lie beyond the floats where the result does not.
  const Vec half = hn::MulAdd(n, splat(0.5F), magic);
  return exp_fraction(x, n) * power_of_two(half) * power_of_two(n - (half - magic) + magic);
}

/// 2 atanh(s) = log((1 + s) / (1 - s)), for |s| up to 0.172.
HWY_INLINE Vec log_of_ratio(Vec s) {
  const Vec square = s * s;
  return hn::MulAdd(s * square, polynomial(square, 0.666667759F, 0.399775416F, 0.29871729F), s + s);
}

HWY_INLINE Vec log(Vec x) {
  const auto is_subnormal = x < splat(std::numeric_limits<float>::min());
  const Vec normal = hn::IfThenElse(is_subnormal, x * splat(16777216.0F), x);
  // normal = m 2^e, with m between the square roots of 1/2 and 2.
  const auto bits = hn::And(hn::BitCast(IntTag(), normal), hn::Set(IntTag(), INT32_MAX));
  const auto exponent_bits = hn::And(bits - hn::Set(IntTag(), 0x3f3504f3), hn::Set(IntTag(), ~0x7fffff));
  const Vec m = hn::BitCast(Tag(), bits - exponent_bits);
  const Vec e =
      hn::ConvertTo(Tag(), hn::ShiftRight<23>(exponent_bits)) - hn::IfThenElseZero(is_subnormal, splat(24));
  const Vec fraction = log_of_ratio((m - splat(1)) / (m + splat(1)));
  Vec result = hn::MulAdd(e, splat(kLn2High), hn::MulAdd(e, splat(kLn2Low), fraction));
  result = hn::IfThenElse(x < splat(kInfinity), result, x);
  result = hn::IfThenElse(x == zero(), splat(-kInfinity), result);
  return hn::Or(result, hn::VecFromMask(Tag(), x < zero()));
}

/// 2^(x - n) for the integer n nearest x, given x + kExponentMagic.
HWY_INLINE Vec exp2_fraction(Vec x, Vec magic_sum) {
  const Vec r = x - (magic_sum - splat(kExponentMagic));
  return polynomial(r, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F, 0.00132647273F);
}

/// x / (1 + 2^exponent), which is x * sigmoid(y) for the exponent -y / ln 2.
HWY_INLINE Vec gated(Vec x, Vec exponent) {
  exponent = clamp(exponent, splat(-127.0F), splat(128.0F));
  const Vec sum = exponent + splat(kExponentMagic);
  return x / hn::MulAdd(exp2_fraction(exponent, sum), power_of_two(sum), splat(1));
}

HWY_INLINE Vec sigmoid(Vec x) { return gated(splat(1), x * splat(-kLog2E)); }

HWY_INLINE Vec tanh(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec square = x * x;
  const Vec near_zero = hn::MulAdd(
      size * square, polynomial(square, -0.333329469F, 0.133207247F, -0.0526718087F, 0.0164375734F), size);
  const Vec beyond = splat(1) - splat(2) / (exp_bounded(at_most(size + size, splat(20.0F))) + splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.55F), near_zero, beyond), x);
}

/// The chance that a standard normal variable exceeds `size`, which is not negative.
HWY_INLINE Vec normal_tail(Vec size) {
  const Vec exponent =
      at_least(polynomial(size, -1.0F, -1.15110636F, -0.459195644F, -0.0525393933F, 0.00713198865F,
                          -0.000193437721F, -0.000161338612F, 3.38793361e-05F, -2.35573998e-06F),
               splat(-127.0F));
  const Vec sum = exponent + splat(kExponentMagic);
  return exp2_fraction(exponent, sum) * power_of_two(sum);
}

HWY_INLINE Vec erf(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec near_zero =
      size * polynomial(x * x, 1.12837911F, -0.376119286F, 0.112737365F, -0.026360264F, 0.00415883586F);
  const Vec beyond = hn::NegMulAdd(splat(2), normal_tail(size * splat(1.41421356F)), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.75F), near_zero, beyond), x);
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(x < zero(), tail, splat(1) - tail);
}

HWY_INLINE Vec gelu_tanh(Vec x) {
  // 1 + tanh(u) = 2 sigmoid(2 u), and this is 2 sqrt(2 / pi) as gated() wants it.
  constexpr float kSlope = -1.59576912F * kLog2E;
  return gated(x, x * polynomial(x * x, kSlope, kSlope * 0.044715F));
}

/// exp(x) - 1, for x that is not positive.
HWY_INLINE Vec expm1_negative(Vec x) {
  const Vec t = tanh(x * splat(0.5F));
  return (t + t) / (splat(1) - t);
}

HWY_INLINE Vec softplus(Vec x) {
  const Vec e = exp_bounded(hn::Neg(hn::Abs(x)));
  // Forming 1 + e would round a small e away.
  const Vec log1p = hn::IfThenElse(e < splat(0.4F), log_of_ratio(e / (e + splat(2))), log(e + splat(1)));
  return at_least(x, zero()) + log1p;
}

template <bool kIsCosine>
HWY_INLINE Vec sine_or_cosine(Vec x) {
  // Adding this rounds to an integer, whose parity is the lowest bit.
  const Vec magic = splat(12582912.0F);
  const Vec half = splat(kIsCosine ? 0.5F : 0.0F);
  const Vec turns = hn::MulAdd(x, splat(0.318309886F), half) + magic;
  const Vec n = turns - magic - half;
  // Pi in parts so short that their products with n are exact.
  Vec r = x;
  constexpr float kParts[] = {0x1.92p+1F, 0x1.fb8p-11F, -0x1.5ep-22F, 0x1.0b4612p-33F};
  SARDONYX_UNROLL for (const float part : kParts) r = hn::NegMulAdd(n, splat(part), r);
  const Vec square = r * r;
  const Vec sine =
      r * polynomial(square, 1.0F, -0.166666597F, 0.00833306462F, -0.000198094393F, 2.60539946e-06F);
  const Vec result = clamp(hn::Xor(sine, hn::BitCast(Tag(), hn::ShiftLeft<31>(hn::BitCast(IntTag(), turns)))),
                           splat(-1), splat(1));

  constexpr float kLargestReduced = 8192;
  if (HWY_LIKELY(hn::AllFalse(Tag(), hn::Abs(x) > splat(kLargestReduced)))) return result;
  float lanes[kLanes];
  Whole::store(x, lanes);
  for (float& lane : lanes) lane = kIsCosine ? __builtin_cosf(lane) : __builtin_sinf(lane);
  return hn::IfThenElse(hn::Abs(x) > splat(kLargestReduced), Whole::load(lanes), result);
}

HWY_INLINE Vec mish(Vec x) {
  const Vec e = exp_bounded(at_most(x, splat(20.0F)));
  const Vec n = e * (e + splat(2));
  return x * (n / (n + splat(2)));
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
