#pragma once

// Functions of each lane of floats. docs/accuracy.md states their error bounds. The polynomials are minimax
// fits.

#include "cpu/kernels/float/real_parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

using IntTag = hn::RebindToSigned<Tag>;

inline constexpr float kLog2E = 1.44269504F;
inline constexpr float kLn2High = RealFormat<float>::kLn2High;
inline constexpr float kLn2Low = RealFormat<float>::kLn2Low;
inline constexpr float kExponentMagic = RealFormat<float>::kExponentMagic;

/// c0 + c1 x + c2 x^2 + ...
HWY_INLINE Vec polynomial(Vec /*x*/, float constant) { return splat(constant); }
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float constant, Rest... rest) {
  return hn::MulAdd(polynomial(x, rest...), x, splat(constant));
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
  return scaled(exp_fraction(x, n), n);
}

/// 2 atanh(s) = log((1 + s) / (1 - s)), for |s| up to 0.172.
HWY_INLINE Vec log_of_ratio(Vec s) {
  const Vec square = s * s;
  return hn::MulAdd(s * square, polynomial(square, 0.666667759F, 0.399775416F, 0.29871729F), s + s);
}

/// x = m 2^e, with m between the square roots of 1/2 and 2.
struct SplitFloat {
  Vec m;
  Vec e;
};

/// For a positive x. Both parts are finite for any other.
HWY_INLINE SplitFloat split_float(Vec x) {
  const auto is_subnormal = x < splat(std::numeric_limits<float>::min());
  const Vec normal = hn::IfThenElse(is_subnormal, x * splat(16777216.0F), x);
  const auto bits = hn::And(hn::BitCast(IntTag(), normal), hn::Set(IntTag(), INT32_MAX));
  const auto exponent_bits = hn::And(bits - hn::Set(IntTag(), 0x3f3504f3), hn::Set(IntTag(), ~0x7fffff));
  const Vec m = hn::BitCast(Tag(), bits - exponent_bits);
  const Vec e =
      hn::ConvertTo(Tag(), hn::ShiftRight<23>(exponent_bits)) - hn::IfThenElseZero(is_subnormal, splat(24));
  return {.m = m, .e = e};
}

HWY_INLINE Vec log(Vec x) {
  const auto [m, e] = split_float(x);
  const Vec fraction = log_of_ratio((m - splat(1)) / (m + splat(1)));
  Vec result = hn::MulAdd(e, splat(kLn2High), hn::MulAdd(e, splat(kLn2Low), fraction));
  result = hn::IfThenElse(x < splat(kInfinity), result, x);
  result = hn::IfThenElse(x == zero(), splat(-kInfinity), result);
  return nan_where(x < zero(), result);
}

/// (m 2^e)^y. The exponent magnifies every error of the logarithm, so that is taken in doubles.
HWY_INLINE Doubles power_of_split(Doubles m, Doubles e, Doubles y) {
  // log2((1 + s) / (1 - s)) / s in terms of s^2, and (2^r - 1) / r for |r| up to 1/2.
  constexpr double kLogSeries[] = {2.8853900817899927, 0.9617966734437802, 0.5770835675908139,
                                   0.41167366555365853, 0.3407139976906581};
  constexpr double kPowerSeries[] = {0.6931471805599453,    0.24022650922288757,  0.055504108839096185,
                                     0.009618056678524637,  0.001333350238616277, 0.0001546144469856913,
                                     1.5297323760701075e-05};
  const Doubles one = constant<Doubles>(1);
  const Doubles magic = constant<Doubles>(RealFormat<double>::kExponentMagic);
  const Doubles s = (m - one) / (m + one);
  const Doubles exponent =
      clamp(y * hn::MulAdd(s, series(s * s, kLogSeries), e), constant<Doubles>(-200), constant<Doubles>(200));
  const Doubles sum = exponent + magic;
  const Doubles r = exponent - (sum - magic);
  return hn::MulAdd(r, series(r, kPowerSeries), one) * power_of_two(sum);
}

/// With the special cases of C's pow.
HWY_INLINE Vec pow(Vec x, Vec y) {
  const Vec size = hn::Abs(x);
  const auto is_finite = size < splat(kInfinity);
  const SplitFloat split = split_float(size);
  const Vec e = hn::IfThenElse(size == zero(), splat(-kInfinity), hn::IfThenElse(is_finite, split.e, size));
  // A finite exponent keeps a power of -1 from being NaN.
  const Vec greatest = splat(std::numeric_limits<float>::max());
  Vec result = through_doubles([](Doubles m, Doubles n, Doubles power)
                                   SARDONYX_LAMBDA { return power_of_split(m, n, power); },
                               split.m, e, clamp(y, hn::Neg(greatest), greatest));

  const auto is_whole = round(y) == y;
  const auto is_odd = hn::AndNot(round(y * splat(0.5F)) * splat(2) == y, is_whole);
  result = hn::CopySignToAbs(result, hn::IfThenElseZero(is_odd, x));
  result = nan_where(hn::AndNot(is_whole, hn::And(x < zero(), is_finite)), result);
  return hn::IfThenElse(hn::Or(x == splat(1), y == zero()), splat(1), result);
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

/// x * sigmoid(alpha * x), given swish_slope(alpha), which a loop computes once.
HWY_INLINE Vec swish(Vec x, Vec slope) { return gated(x, x * slope); }
HWY_INLINE Vec swish_slope(Vec alpha) { return alpha * splat(-kLog2E); }

HWY_INLINE Vec tanh(Vec x) {
  const Vec size = at_most(hn::Abs(x), splat(10));
  // size = n ln(2) / 2 + r, so exp(2 size) = 2^n (1 + tanh(r)) / (1 - tanh(r)).
  const Vec sum = hn::MulAdd(size, splat(2 * kLog2E), splat(kExponentMagic));
  const Vec r = hn::NegMulAdd(sum - splat(kExponentMagic), splat(std::numbers::ln2_v<float> / 2), size);
  const Vec square = r * r;
  const Vec rest = hn::MulAdd(r * square, polynomial(square, -0.333333315F, 0.133322425F, -0.0529961464F), r);
  const Vec below = power_of_two(sum) - splat(1);
  const Vec above = power_of_two(sum) + splat(1);
  return hn::CopySignToAbs(hn::MulAdd(rest, above, below) / hn::MulAdd(rest, below, above), x);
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

HWY_INLINE Vec softplus(Vec x) {
  const Vec e = exp_bounded(hn::Neg(hn::Abs(x)));
  // log(1 + e) = 2 atanh(s), and 2 s = e - s e. Forming 1 + e would round a small e away.
  const Vec s = e / (e + splat(2));
  const Vec square = s * s;
  const Vec rest =
      hn::MulSub(square, polynomial(square, 0.666666403F, 0.400075606F, 0.282366198F, 0.26851498F), e);
  return at_least(x, zero()) + hn::MulAdd(s, rest, e);
}

/// `half_turn` is pi in parts so short that their products with the number of half turns are exact.
template <bool kIsCosine, class V, class Part, size_t kParts>
HWY_INLINE V sine_or_cosine_of_size(V size, const Part (&half_turn)[kParts]) {
  constexpr float kSeries[] = {1.0F, -0.166666597F, 0.00833306462F, -0.000198094393F, 2.60539946e-06F};
  const V rounder = constant<V>(FormatOf<V>::kRounder);
  const V half = constant<V>(kIsCosine ? 0.5 : 0);
  const V turns = hn::MulAdd(size, constant<V>(std::numbers::inv_pi), half) + rounder;
  const V n = turns - rounder - half;
  V r = size;
  SARDONYX_UNROLL for (const Part part : half_turn) r = hn::NegMulAdd(n, constant<V>(part), r);
  const V square = r * r;
  V sum = constant<V>(kSeries[4]);
  SARDONYX_UNROLL for (int i = 3; i >= 0; --i) sum = hn::MulAdd(sum, square, constant<V>(kSeries[i]));
  // The lowest bit of `turns` gives the sign.
  const V sine = hn::Xor(r * sum, shift_bits_left<8 * sizeof(Part) - 1>(turns));
  return clamp(sine, constant<V>(-1), constant<V>(1));
}

/// For angles of thousands of turns, as the rotary embedding of a long text has.
template <bool kIsCosine>
HWY_NOINLINE Vec far_sine_or_cosine(Vec size) {
  static constexpr double kHalfTurn[] = {0x1.921fb4p+1, 0x1.4442dp-23, 0x1.8469898cc517p-47};
  const Vec result = through_doubles(
      [](Doubles wide) SARDONYX_LAMBDA { return sine_or_cosine_of_size<kIsCosine>(wide, kHalfTurn); }, size);
  const auto is_huge = size > splat(0x1p28F);
  if (hn::AllFalse(Tag(), is_huge)) return result;
  const auto scalar = [](float lane) { return kIsCosine ? __builtin_cosf(lane) : __builtin_sinf(lane); };
  return hn::IfThenElse(is_huge, each_lane(size, scalar), result);
}

template <bool kIsCosine>
HWY_INLINE Vec sine_or_cosine(Vec x) {
  constexpr float kHalfTurn[] = {0x1.92p+1F, 0x1.fb8p-11F, -0x1.5ep-22F, 0x1.0b4612p-33F};
  const Vec size = hn::Abs(x);
  Vec result = sine_or_cosine_of_size<kIsCosine>(size, kHalfTurn);
  const auto is_far = size > splat(8192);
  if (HWY_UNLIKELY(!hn::AllFalse(Tag(), is_far)))
    result = hn::IfThenElse(is_far, far_sine_or_cosine<kIsCosine>(size), result);
  return kIsCosine ? result : hn::Xor(result, hn::Xor(x, size));
}

HWY_INLINE Vec mish(Vec x) {
  const Vec e = exp_bounded(at_most(x, splat(20.0F)));
  const Vec n = e * (e + splat(2));
  return x * (n / (n + splat(2)));
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
