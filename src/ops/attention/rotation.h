#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>

#include "base/error.h"
#include "base/short_vector.h"

namespace sardonyx {

/// The rotary embedding of one head, whose first features are turned in pairs.
struct Rotation {
  /// `cosines` and `sines` have an element for each pair.
  template <class T>
  void apply(const T* from, const T* cosines, const T* sines, T* to) const {
    const int64_t step = is_interleaved ? 2 : 1;
    const int64_t partner = is_interleaved ? 1 : pairs;
    int64_t pair = 0;
    if constexpr (std::is_same_v<T, float>) pair = apply_to_vectors(from, cosines, sines, to);
    for (; pair < pairs; ++pair) {
      const T real = from[pair * step];
      const T imaginary = from[pair * step + partner];
      to[pair * step] = cosines[pair] * real - sines[pair] * imaginary;
      to[pair * step + partner] = sines[pair] * real + cosines[pair] * imaginary;
    }
    std::copy(from + 2 * pairs, from + features, to + 2 * pairs);
  }

  /// Turns the pairs that fill whole vectors, and returns their number.
  int64_t apply_to_vectors(const float* from, const float* cosines, const float* sines, float* to) const {
    using Vector = ShortVector<float>;
    constexpr int64_t kLanes = kShortLanes<float>;
    const int64_t partner = pairs;
    const int64_t count = pairs / kLanes * kLanes;
    if (!is_interleaved) {
      for (int64_t pair = 0; pair < count; pair += kLanes) {
        const Vector cosine = load_short(cosines + pair);
        const Vector sine = load_short(sines + pair);
        const Vector real = load_short(from + pair);
        const Vector imaginary = load_short(from + partner + pair);
        store_short(cosine * real - sine * imaginary, to + pair);
        store_short(sine * real + cosine * imaginary, to + partner + pair);
      }
      return count;
    }
    for (int64_t pair = 0; pair < count; pair += kLanes) {
      const Vector cosine = load_short(cosines + pair);
      const Vector sine = load_short(sines + pair);
      const Vector a = load_short(from + 2 * pair);
      const Vector b = load_short(from + 2 * pair + kLanes);
      const Vector real = pick_short<0, 2, 4, 6>(a, b);
      const Vector imaginary = pick_short<1, 3, 5, 7>(a, b);
      const Vector x = cosine * real - sine * imaginary;
      const Vector y = sine * real + cosine * imaginary;
      store_short(pick_short<0, 4, 1, 5>(x, y), to + 2 * pair);
      store_short(pick_short<2, 6, 3, 7>(x, y), to + 2 * pair + kLanes);
    }
    return count;
  }

  int64_t features;
  int64_t pairs;
  /// Whether a pair is two neighbours, or one feature from each half.
  bool is_interleaved;
};

/// Throws unless a table of angles for `count` positions has them all.
inline void check_positions(std::span<const int64_t> positions, int64_t count) {
  for (const int64_t position : positions)
    require(position >= 0 && position < count, "the position {} is out of range for a cache of {}", position,
            count);
}

}  // namespace sardonyx
