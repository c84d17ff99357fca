#pragma once

// What the functions of floats and of doubles are both built from. V is a vector of either.

#include <numbers>

#include "cpu/kernels/typed_simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

template <class T>
struct RealFormat;

template <>
struct RealFormat<float> {
  static constexpr int kFractionBits = 23;
  /// Adding this rounds to an integer, and leaves that integer in the low bits.
  static constexpr float kRounder = 0x1.8p23F;
  /// The same, but adds the exponent's bias.
  static constexpr float kExponentMagic = kRounder + 127;
  /// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
  static constexpr float kLn2High = 0.693359375F;
  static constexpr float kLn2Low = -2.12194440e-4F;
  /// The exponential of this is infinite.
  static constexpr float kOverflowing = 89;
  /// (exp(r) - 1 - r) / r^2, for |r| up to ln 2 / 2.
  static constexpr float kExpSeries[] = {0.5F, 0.166665769F, 0.0416665545F, 0.00836319488F, 0.00139262034F};
  /// (atan(t) - t) / t^3 in terms of t^2, for |t| up to 1.
  static constexpr float kAtanSeries[] = {-0.333333317F, 0.199997393F,   -0.142785687F,
                                          0.110337641F,  -0.0865688043F, 0.0625016944F,
                                          -0.035871539F, 0.0135077714F,  -0.00238699732F};
};

template <>
struct RealFormat<double> {
  static constexpr int kFractionBits = 52;
  static constexpr double kRounder = 0x1.8p52;
  static constexpr double kExponentMagic = kRounder + 1023;
  static constexpr double kLn2High = 0x1.62e42feep-1;
  static constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kOverflowing = 710;
  static constexpr double kExpSeries[] = {0.5,
                                          0.1666666666666667,
                                          0.04166666666666667,
                                          0.008333333333326136,
                                          0.001388888888888375,
                                          0.00019841269874815834,
                                          2.480158732554432e-05,
                                          2.7557255406285044e-06,
                                          2.7557273647451087e-07,
                                          2.5105214474751413e-08,
                                          2.0914685161418067e-09};
  static constexpr double kAtanSeries[] = {
      -0.3333333333333333,   0.19999999999999554,   -0.14285714285648404,  0.11111111107234799,
      -0.09090908969557403,  0.07692305354678655,   -0.06666636435777692,  0.05882074956371294,
      -0.05261265735709454,  0.04752086773576656,   -0.04308119655330471,  0.03872640214042632,
      -0.033750132001619734, 0.027567942297344675,  -0.020238706986393514, 0.012756172907694296,
      -0.006575683344151698, 0.0026229778919060888, -0.000751847252697382, 0.00013687248531481217,
      -1.183250541755569e-05};
};

template <class V>
using FormatOf = RealFormat<LaneOf<V>>;

template <class V>
HWY_INLINE V infinity() {
  return constant<V>(kInfinity);
}

/// c0 + c1 x + c2 x^2 + ... The even and the odd terms form two chains, which halves the wait.
template <class V, class T, int kCount>
HWY_INLINE V series(V x, const T (&coefficients)[kCount]) {
  const V square = x * x;
  V chains[2];
  SARDONYX_UNROLL for (int i = kCount - 1; i >= 0; --i) {
    const V term = constant<V>(coefficients[i]);
    chains[i % 2] = i + 2 >= kCount ? term : hn::MulAdd(chains[i % 2], square, term);
  }
  return hn::MulAdd(chains[1], x, chains[0]);
}

template <int kCount, class V>
HWY_INLINE V shift_bits_left(V x) {
  const hn::DFromV<V> tag;
  return hn::BitCast(tag, hn::ShiftLeft<kCount>(hn::BitCast(hn::RebindToUnsigned<decltype(tag)>(), x)));
}

/// 2^n from n + kExponentMagic: zero just below the normal exponents, and infinity just above them.
template <class V>
HWY_INLINE V power_of_two(V magic_sum) {
  return shift_bits_left<FormatOf<V>::kFractionBits>(magic_sum);
}

/// x 2^n, in two factors, since 2^n alone may lie beyond the type where the result does not.
template <class V>
HWY_INLINE V scaled(V x, V n) {
  const V magic = constant<V>(FormatOf<V>::kExponentMagic);
  const V half = hn::MulAdd(n, constant<V>(0.5), magic);
  return x * power_of_two(half) * power_of_two(n - (half - magic) + magic);
}

/// exp(x) = (1 + excess) 2^n
template <class V>
struct SplitExponential {
  V excess;
  V n;
};

template <class V>
HWY_INLINE SplitExponential<V> split_exponential(V x) {
  using Format = FormatOf<V>;
  const V rounder = constant<V>(Format::kRounder);
  const V n = hn::MulAdd(x, constant<V>(std::numbers::log2e), rounder) - rounder;
  const V r =
      hn::NegMulAdd(n, constant<V>(Format::kLn2Low), hn::NegMulAdd(n, constant<V>(Format::kLn2High), x));
  return {.excess = hn::MulAdd(r * r, series(r, Format::kExpSeries), r), .n = n};
}

template <class V>
HWY_INLINE V expm1(V x) {
  using Format = FormatOf<V>;
  const auto [excess, n] = split_exponential(clamp(x, constant<V>(-40), constant<V>(Format::kOverflowing)));
  // Halved, so that the power stays finite. That would cost a denormal its last bit.
  const V power = power_of_two(n + constant<V>(Format::kExponentMagic - 1));
  const V half = hn::MulAdd(power, excess, power - constant<V>(0.5));
  return hn::CopySign(hn::IfThenElse(n == constant<V>(0), excess, half + half), x);
}

/// To the nearest integer, and to the even one of two.
template <class V>
HWY_INLINE V round(V x) {
  // From here on, every number is an integer.
  const V whole = constant<V>(int64_t{1} << FormatOf<V>::kFractionBits);
  const V size = hn::Abs(x);
  return hn::IfThenElse(size < whole, hn::CopySignToAbs(size + whole - whole, x), x);
}

/// Calls a scalar function for each lane.
template <class V, class Function>
HWY_INLINE V each_lane(V x, Function function) {
  using T = LaneOf<V>;
  T lanes[kLanesOf<T>];
  WholeOf<T>::store(x, lanes);
  for (T& lane : lanes) lane = function(lane);
  return WholeOf<T>::load(lanes);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
