#pragma once

#include "graph/graph.h"
#include "sardonyx/optimization_level.h"

namespace sardonyx {

/// The rewriting that suits every provider. It leaves subgraphs alone: each becomes a program of its own.
void rewrite_for_running(Graph& graph, OptimizationLevel level, bool has_device, bool is_subgraph);

}  // namespace sardonyx
