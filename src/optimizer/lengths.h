#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Gets each vector of dynamic lengths from an earlier one that is equal for all inputs, or else by the
/// fewest steps from a Shape node. Returns whether anything changed.
bool shorten_shape_arithmetic(Graph& graph, int opset);

}  // namespace sardonyx
