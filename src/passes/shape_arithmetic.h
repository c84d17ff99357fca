#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Replaces each chain of shape arithmetic by one node that reads the lengths from the earliest values that
/// have them. Later values then have no readers of their shape, which would keep them from being fused.
void collapse_shape_arithmetic(Graph& graph);

}  // namespace sardonyx
