#pragma once

#include "graph/graph.h"

namespace sardonyx::cpu {

/// Joins elementwise nodes to the convolution, product or elementwise node that feeds them.
void fuse_elementwise(Graph& graph);

}  // namespace sardonyx::cpu
