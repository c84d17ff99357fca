#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Replaces each chain of shape arithmetic by one node that reads the lengths from the earliest values that
/// have them. Later values then have no readers of their shape, which would keep them from being fused.
void collapse_shape_arithmetic(Graph& graph);

bool reads_only_shapes(const Node& node);
/// The nodes whose results follow from constants and from the shapes of other values.
NodeSet find_shape_arithmetic(const Graph& graph);

}  // namespace sardonyx
