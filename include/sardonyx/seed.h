#pragma once

#include <cstdint>

#include "sardonyx/export.h"

namespace sardonyx {

/// Seeds the random nodes that have no seed of their own, in the models loaded from now on. Dropout also
/// starts anew in those already loaded. Until it is called, each such node takes a seed from the system.
SARDONYX_API void set_seed(int64_t seed);

}  // namespace sardonyx
