#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Keeps one of each set of small constants with the same bits, and of nodes that compute the same thing.
void merge_common_nodes(Graph& graph);

}  // namespace sardonyx
