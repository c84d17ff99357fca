#include "base/narrow_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"

namespace sardonyx {
namespace {

/// What a format does with its highest bit patterns.
enum class Specials {
  kInfinityAndNaN,
  kNaN,
  /// NaN takes the place of negative zero.
  kUnsignedZero,
  kNone,
};

struct Format {
  int mantissa_bits;
  int bias;
  uint32_t sign_bit;
  uint32_t largest;
  Specials specials;
  bool heeds_saturate;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return {10, 15, 0x8000, 0x7bff, Specials::kInfinityAndNaN, false};
    case DType::kBFloat16: return {7, 127, 0x8000, 0x7f7f, Specials::kInfinityAndNaN, false};
    case DType::kFloat8E4M3FN: return {3, 7, 0x80, 0x7e, Specials::kNaN, true};
    case DType::kFloat8E4M3FNUZ: return {3, 8, 0x80, 0x7f, Specials::kUnsignedZero, true};
    case DType::kFloat8E5M2: return {2, 15, 0x80, 0x7b, Specials::kInfinityAndNaN, true};
    case DType::kFloat8E5M2FNUZ: return {2, 16, 0x80, 0x7f, Specials::kUnsignedZero, true};
    case DType::kFloat6E2M3: return {3, 1, 0x20, 0x1f, Specials::kNone, false};
    case DType::kFloat6E3M2: return {2, 3, 0x20, 0x1f, Specials::kNone, false};
    case DType::kFloat4E2M1: return {1, 1, 0x8, 0x7, Specials::kNone, false};
    default: fail("{} is not a narrow float", dtype);
  }
}

constexpr int kDoubleMantissaBits = 52;
constexpr int kDoubleBias = 1023;
constexpr int kE8M0Bias = 127;
constexpr uint8_t kE8M0NaN = 0xff;
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

uint32_t encode_nan(const Format& format, uint32_t sign) {
  switch (format.specials) {
    case Specials::kInfinityAndNaN: return sign | (format.largest + 1) | (1U << (format.mantissa_bits - 1));
    case Specials::kNaN: return sign | (format.largest + 1);
    case Specials::kUnsignedZero: return format.sign_bit;
    case Specials::kNone: break;
  }
  return sign ^ format.sign_bit;  // A zero, with the sign that ml_dtypes gives it.
}

/// The rounded pattern of |value|, as if the exponent had no upper limit.
uint64_t encode_magnitude(const Format& format, double value) {
  constexpr uint64_t kLeadingOne = uint64_t{1} << kDoubleMantissaBits;
  const auto bits = std::bit_cast<uint64_t>(std::fabs(value));
  const int exponent = static_cast<int>(bits >> kDoubleMantissaBits) - kDoubleBias + format.bias;
  const int shift = kDoubleMantissaBits - format.mantissa_bits + std::max(1 - exponent, 0);
  if (shift >= 64) return 0;
  const uint64_t significand = (bits & (kLeadingOne - 1)) | kLeadingOne;
  const uint64_t rounded =
      (significand + (uint64_t{1} << (shift - 1)) - 1 + ((significand >> shift) & 1)) >> shift;
  return (static_cast<uint64_t>(std::max(exponent - 1, 0)) << format.mantissa_bits) + rounded;
}

uint8_t encode_e8m0(double value, const Rounding& rounding) {
  constexpr int kLargest = kE8M0NaN - 1;
  if (std::isnan(value)) return kE8M0NaN;
  if (std::isinf(value)) return rounding.saturate ? kLargest : kE8M0NaN;
  if (value == 0) return rounding.saturate ? 0 : kE8M0NaN;
  int exponent = 0;
  const double significand = 2 * std::frexp(std::fabs(value), &exponent);
  const bool rounds_up = rounding.e8m0 == Rounding::Direction::kUp
                             ? significand > 1
                             : rounding.e8m0 == Rounding::Direction::kNearest && significand >= 1.5;
  const int code = exponent - (rounds_up ? 0 : 1) + kE8M0Bias;
  const int clamped = std::clamp(code, 0, kLargest);
  return clamped == code || rounding.saturate ? clamped : kE8M0NaN;
}

float decode(DType dtype, uint32_t bits) {
  if (dtype == DType::kFloat8E8M0)
    return bits == kE8M0NaN ? kNaN : std::ldexp(1.0F, static_cast<int>(bits) - kE8M0Bias);
  const Format format = format_of(dtype);
  if (format.specials == Specials::kUnsignedZero && bits == format.sign_bit) return kNaN;
  const uint32_t magnitude = bits & (format.sign_bit - 1);
  const float sign = (bits & format.sign_bit) != 0 ? -1 : 1;
  if (magnitude > format.largest) {
    const bool is_infinite = format.specials == Specials::kInfinityAndNaN && magnitude == format.largest + 1;
    return std::copysign(is_infinite ? std::numeric_limits<float>::infinity() : kNaN, sign);
  }
  const int exponent = std::max(static_cast<int>(magnitude >> format.mantissa_bits), 1);
  const uint32_t significand = magnitude - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(static_cast<float>(significand), exponent - format.bias - format.mantissa_bits);
}

}  // namespace

uint16_t encode_narrow_float(DType dtype, double value, const Rounding& rounding) {
  if (dtype == DType::kFloat8E8M0) return encode_e8m0(value, rounding);
  const Format format = format_of(dtype);
  const uint32_t sign = std::signbit(value) ? format.sign_bit : 0;
  if (std::isnan(value)) return encode_nan(format, sign);
  const uint64_t magnitude = encode_magnitude(format, value);
  if (magnitude == 0 && format.specials == Specials::kUnsignedZero) return 0;
  if (magnitude <= format.largest) return sign | magnitude;
  if (format.specials == Specials::kNone || (format.heeds_saturate && rounding.saturate))
    return sign | format.largest;
  return format.specials == Specials::kInfinityAndNaN ? sign | (format.largest + 1)
                                                      : encode_nan(format, sign);
}

const std::array<float, 256>& byte_float_values(DType dtype) {
  static const auto kTables = [] {
    std::array<std::array<float, 256>, kDTypeCount> tables{};
    for (int number = 0; number < kDTypeCount; ++number) {
      const auto type = static_cast<DType>(number);
      if (!is_float(type) || element_size(type) != 1) continue;
      for (uint32_t bits = 0; bits < 256; ++bits) tables[number][bits] = decode(type, bits);
    }
    return tables;
  }();
  return kTables.at(static_cast<size_t>(dtype));
}

}  // namespace sardonyx
