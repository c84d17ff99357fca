#pragma once

#include <cstdint>

namespace sardonyx {

/// No less than the Euclidean norm of any of these rows, but for rounding, so it bounds the scores of queries
/// or keys. It is not finite if an element is not, or if its square is too large.
float greatest_norm(const float* rows, int64_t count, int64_t pitch, int64_t features, int64_t stride);

}  // namespace sardonyx
