#pragma once

#include <cstdint>

#include "passes/core/rule.h"

namespace sardonyx {

/// Folds a node whose results are known, unless they would add more to the file than is left of `budget`, in
/// bytes. What they add is taken from it, and what they save is given to it.
Rule folding_within(int64_t& budget);

}  // namespace sardonyx
