#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Keeps one of each set of small constants with the same bits, and of nodes that compute the same thing.
void merge_common_nodes(Graph& graph);

/// These remove only the twins, and return whether there were any. The first merges small constants too.
bool merge_equal_nodes(Graph& graph);
bool merge_equal_constants(Graph& graph, size_t largest_bytes);

}  // namespace sardonyx
