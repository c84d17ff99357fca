#pragma once

// The functions of vector_math.h, for doubles. The trigonometric and error functions need a fused
// multiply-add.

#include "cpu/kernels/float/real_parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

HWY_INLINE Doubles doubles(double value) { return constant<Doubles>(value); }

HWY_INLINE Doubles exp(Doubles x) {
  const auto [excess, n] =
      split_exponential(clamp(x, doubles(-746), doubles(RealFormat<double>::kOverflowing)));
  return scaled(excess + doubles(1), n);
}

HWY_INLINE Doubles exp_bounded(Doubles x) { return exp(x); }

HWY_INLINE Doubles log(Doubles x) {
  using Format = RealFormat<double>;
  const TagOf<double> tag;
  const TagOf<uint64_t> bits_tag;
  const auto bits_of = [&](Doubles v) SARDONYX_LAMBDA { return hn::BitCast(bits_tag, v); };
  const auto is_subnormal = x < doubles(std::numeric_limits<double>::min());
  const Doubles normal = hn::IfThenElse(is_subnormal, x * doubles(0x1p54), x);
  // normal = (1 + f) 2^e, with 1 + f between the square roots of 1/2 and 2.
  const auto one = bits_of(doubles(1));
  const auto biased = hn::ShiftRight<Format::kFractionBits>(
      bits_of(normal) + (one - bits_of(doubles(std::numbers::sqrt2 / 2))));
  const Doubles f =
      hn::BitCast(tag, bits_of(normal) - hn::ShiftLeft<Format::kFractionBits>(biased) + one) - doubles(1);
  const Doubles e = hn::BitCast(tag, biased + bits_of(doubles(Format::kRounder))) -
                    doubles(Format::kExponentMagic) - hn::IfThenElseZero(is_subnormal, doubles(54));

  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  constexpr double kSeries[] = {0.666666666666667,   0.3999999999989945,  0.28571428626001427,
                                0.22222211130560726, 0.18182889433757515, 0.15331711346672997,
                                0.14616576421644387};
  const Doubles s = f / (f + doubles(2));
  const Doubles square = s * s;
  const Doubles rest =
      hn::MulAdd(s, hn::MulSub(square, series(square, kSeries), f), e * doubles(Format::kLn2Low));
  Doubles result = hn::MulAdd(e, doubles(Format::kLn2High), f + rest);
  result = hn::IfThenElse(x < infinity<Doubles>(), result, x);
  result = hn::IfThenElse(x == doubles(0), hn::Neg(infinity<Doubles>()), result);
  return nan_where(x < doubles(0), result);
}

HWY_INLINE Doubles sigmoid(Doubles x) {
  const Doubles small = exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < doubles(0), small, doubles(1)) / (small + doubles(1));
}

HWY_INLINE Doubles swish(Doubles x, Doubles slope) { return x * sigmoid(x * slope); }
HWY_INLINE Doubles swish_slope(Doubles alpha) { return alpha; }

HWY_INLINE Doubles tanh(Doubles x) {
  const Doubles grown = expm1(at_most(hn::Abs(x + x), doubles(40)));
  return hn::CopySignToAbs(grown / (grown + doubles(2)), x);
}

/// 1 - erf(size), where `size` is not negative.
HWY_INLINE Doubles erf_complement(Doubles size) {
  // (1 + 2 x) exp(x^2) erfc(x) in terms of (x - 4) / (x + 4), for x up to 28.
  constexpr double kSeries[] = {
      1.2329951186255526,     -0.1396211168405629,     0.01537965210262074,     0.06809705425473732,
      -0.10103906603635213,   0.09373283499679412,     -0.06633036581152939,    0.03716751556249286,
      -0.016197734059115006,  0.005031969755895426,    -0.00075777334141333,    -0.00019925550755614952,
      0.000150622243948303,   -2.4403169244974074e-05, -1.1224789135154701e-05, 5.7178872846321855e-06,
      3.0135049944875397e-07, -8.351619688696847e-07,  6.270727157198311e-08,   1.1534943745754157e-07,
      -7.71541861441783e-09,  -1.3670989863347381e-08, -1.8206098680308678e-09};
  size = at_most(size, doubles(28));
  const Doubles factor =
      series((size - doubles(4)) / (size + doubles(4)), kSeries) / (size + size + doubles(1));
  const Doubles square = size * size;
  const Doubles rounding_of_square = hn::MulSub(size, size, square);
  return exp(hn::Neg(square)) * hn::NegMulAdd(factor, rounding_of_square, factor);
}

HWY_INLINE Doubles erf(Doubles x) {
  // erf(x) / x - 1 in terms of x^2, for |x| up to 1.
  constexpr double kSeries[] = {0.12837916709551256,     -0.37612638903183543,   0.11283791670945006,
                                -0.02686617064323777,    0.0052239776071164225,  -0.0008548325975389692,
                                0.00012055294904839707,  -1.492473690741966e-05, 1.6447424703317362e-06,
                                -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10};
  const Doubles size = hn::Abs(x);
  const Doubles near_zero = hn::MulAdd(size, series(x * x, kSeries), size);
  return hn::CopySignToAbs(hn::IfThenElse(size < doubles(1), near_zero, doubles(1) - erf_complement(size)),
                           x);
}

HWY_INLINE Doubles gelu(Doubles x) {
  const Doubles tail = doubles(0.5) * erf_complement(hn::Abs(x) / doubles(std::numbers::sqrt2));
  return x * hn::IfThenElse(x < doubles(0), tail, doubles(1) - tail);
}

HWY_INLINE Doubles gelu_tanh(Doubles x) {
  const Doubles slope = doubles(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * sigmoid(slope * (x + doubles(0.044715) * x * x * x));
}

HWY_INLINE Doubles mish(Doubles x) {
  const Doubles e = exp(at_most(x, doubles(40)));
  const Doubles n = e * (e + doubles(2));
  return x * (n / (n + doubles(2)));
}

template <bool kIsCosine>
HWY_INLINE Doubles sine_or_cosine(Doubles x) {
  // (sin(r) - r) / r^3 and (cos(r) - 1) / r^2 in terms of r^2, for |r| up to pi / 4.
  constexpr double kSineSeries[] = {-0.16666666666666666,   0.008333333333330948,   -0.00019841269836756774,
                                    2.7557316101617874e-06, -2.505113165023518e-08, 1.5918115263265974e-10};
  constexpr double kCosineSeries[] = {-0.5,
                                      0.04166666666666664,
                                      -0.001388888888888077,
                                      2.4801587293690305e-05,
                                      -2.755731556524682e-07,
                                      2.0875886564482672e-09,
                                      -1.1367988423294987e-11};
  constexpr double kQuarterTurn[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  const Doubles rounder = doubles(RealFormat<double>::kRounder);
  const Doubles size = hn::Abs(x);
  const Doubles n = hn::MulAdd(size, doubles(2 * std::numbers::inv_pi), rounder) - rounder;
  Doubles r = size;
  SARDONYX_UNROLL for (const double part : kQuarterTurn) r = hn::NegMulAdd(n, doubles(part), r);
  const Doubles square = r * r;
  const Doubles sine = hn::MulAdd(r * square, series(square, kSineSeries), r);
  const Doubles cosine = hn::MulAdd(square, series(square, kCosineSeries), doubles(1));

  // The lowest bit of the quarter says which of the two it is, and the next bit gives the sign.
  const Doubles quarter = n + doubles(RealFormat<double>::kRounder + (kIsCosine ? 1 : 0));
  const auto is_odd = hn::CopySignToAbs(doubles(1), shift_bits_left<63>(quarter)) < doubles(0);
  const Doubles sign = kIsCosine ? shift_bits_left<62>(quarter) : hn::Xor(shift_bits_left<62>(quarter), x);
  const Doubles result = hn::Xor(hn::IfThenElse(is_odd, cosine, sine), hn::And(sign, doubles(-0.0)));

  const auto is_huge = size > doubles(0x1p30);
  if (HWY_LIKELY(hn::AllFalse(TagOf<double>(), is_huge))) return result;
  const auto scalar = [](double lane) { return kIsCosine ? __builtin_cos(lane) : __builtin_sin(lane); };
  return hn::IfThenElse(is_huge, each_lane(x, scalar), result);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
