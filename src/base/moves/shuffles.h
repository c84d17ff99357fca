#pragma once

#include <span>

#include "base/moves/plane.h"

namespace sardonyx {

/// For a plane of plain bytes whose rows are dense in the target. Copies it and returns true if it
/// transposes, interleaves, thins out, reverses or repeats units of 1, 2, 4 or 8 bytes, and is large enough
/// for a vector.
bool copy_with_vectors(const Plane& plane);

/// For planes whose rows are runs. Copies `count` rows of each and returns true if they are two to four dense
/// channels that become adjacent in the target.
bool stack_with_vectors(std::span<const Plane> planes, int64_t first, int64_t count);

}  // namespace sardonyx
