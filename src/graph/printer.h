#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Where the contents of subgraphs have been moved to.
using MovedGraphs = std::unordered_map<const Graph*, const Graph*>;

/// A graph for people to read, with the facts of its wires. The lines are apart, since a name may hold
/// anything.
std::vector<std::string> print_graph(const Graph& graph, const MovedGraphs& moved = {});

}  // namespace sardonyx
