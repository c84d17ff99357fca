#pragma once

#include <cstddef>

#include "base/error.h"

namespace sardonyx {

/// The limit is NumPy's. Without one, a short file could make every wire carry a shape of any length.
inline void check_rank_limit(size_t rank) {
  constexpr size_t kMostAxes = 64;
  require(rank <= kMostAxes, "a tensor would have {} axes, but at most {} are supported", rank, kMostAxes);
}

}  // namespace sardonyx
