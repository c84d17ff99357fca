#pragma once

#include <optional>

#include "graph/dim.h"

namespace sardonyx {

/// The shape that a Reshape gives. In `target`, -1 stands for the rest and, unless `allow_zero`, 0 for the
/// input's length at that axis. A symbolic length may turn out to be either.
Dims reshaped_shape(const std::optional<Dims>& input, const Dims& target, bool allow_zero);

}  // namespace sardonyx
