#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/convert.h"

// The bit patterns of the floats that are narrower than 32 bits.
namespace sardonyx {

/// Rounds once, to the nearest even. Only the 8-bit types heed `rounding`.
uint16_t encode_narrow_float(DType dtype, double value, const Rounding& rounding);

/// The value of each bit pattern of a float that takes one byte.
const std::array<float, 256>& byte_float_values(DType dtype);

// The 16-bit types are converted without branches, so that loops over them vectorise.

inline uint32_t select_bits(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

inline float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  const bool is_nan = static_cast<int32_t>(bits & 0x7fffffff) > 0x7f800000;
  return select_bits(is_nan, (bits & 0x80000000) | 0x7fc00000, rounded) >> 16;
}

inline float from_float16(uint16_t bits) {
  constexpr uint32_t kBiasGap = (127 - 15) << 23;
  const int32_t magnitude = bits & 0x7fff;
  const uint32_t normal = (magnitude << 13) + kBiasGap + select_bits(magnitude >= 0x7c00, kBiasGap, 0);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(select_bits(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000U) << 16));
}

inline uint16_t to_float16(float value) {
  constexpr uint32_t kBiasGap = (127 - 15) << 23;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  const auto below = [&](float limit) {
    return static_cast<int32_t>(magnitude) < std::bit_cast<int32_t>(limit);
  };
  const uint32_t normal = (magnitude - kBiasGap + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // Beside 0.5, a float32 has the spacing of the subnormal float16 values, so the addition rounds.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t beyond = select_bits(static_cast<int32_t>(magnitude) > 0x7f800000, 0x7e00, 0x7c00);
  return select_bits(below(0x1p-14F), subnormal, select_bits(below(0x1p16F), normal, beyond)) |
         ((bits >> 16) & 0x8000);
}

}  // namespace sardonyx
