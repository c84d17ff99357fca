#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/error.h"

namespace sardonyx {

/// The rotary embedding of one head, whose first features are turned in pairs.
struct Rotation {
  /// `cosines` and `sines` have an element for each pair.
  template <class T>
  void apply(const T* from, const T* cosines, const T* sines, T* to) const {
    const int64_t step = is_interleaved ? 2 : 1;
    const int64_t partner = is_interleaved ? 1 : pairs;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const T real = from[pair * step];
      const T imaginary = from[pair * step + partner];
      to[pair * step] = cosines[pair] * real - sines[pair] * imaginary;
      to[pair * step + partner] = sines[pair] * real + cosines[pair] * imaginary;
    }
    std::copy(from + 2 * pairs, from + features, to + 2 * pairs);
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
