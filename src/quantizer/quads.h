#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

// Four floats at a time. These loops mostly wait for memory, so the compiler's own vectors serve.
namespace sardonyx::quantizer {

using Quad = float __attribute__((vector_size(16)));
using IntQuad = int32_t __attribute__((vector_size(16)));

inline Quad quad_of(float value) { return Quad{value, value, value, value}; }

inline Quad load_quad(const float* from) {
  Quad quad;
  std::memcpy(&quad, from, sizeof(quad));
  return quad;
}

/// Repeats the last element if fewer than four are left.
inline Quad load_quad(const float* from, int64_t left) {
  if (left >= 4) return load_quad(from);
  return Quad{from[0], from[std::min<int64_t>(1, left - 1)], from[left - 1], from[left - 1]};
}

/// Both give `second` if either is NaN.
inline Quad lesser(Quad first, Quad second) { return first < second ? first : second; }
inline Quad greater(Quad first, Quad second) { return first > second ? first : second; }

/// To the nearest integer, and at a tie the even one. For magnitudes below 2^22.
inline Quad nearest(Quad values) {
  constexpr float kWithoutFraction = 0x1.8p23F;
  return (values + kWithoutFraction) - kWithoutFraction;
}

}  // namespace sardonyx::quantizer
