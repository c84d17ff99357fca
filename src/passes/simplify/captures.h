#pragma once

#include "graph/graph.h"

// The outer values that a node's subgraphs read.
namespace sardonyx {

/// Sets Wire::is_read_elsewhere on the inputs that stand for them.
void mark_shared_captures(const Node& node);

/// Turns each constant one into a constant of the subgraphs that read it. They share its elements, which are
/// freed when the last subgraph has packed them. The nodes must be sorted.
void move_constants_into_subgraphs(Graph& graph);

}  // namespace sardonyx
