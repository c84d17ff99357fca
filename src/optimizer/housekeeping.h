#pragma once

#include "graph/graph.h"

// Removing what nothing reads, and giving names. Those that return a bool tell whether they changed anything.
namespace sardonyx {

/// Unused inputs that have a default value go too, unless `keeps_inputs`.
bool remove_unused_initializers(Graph& graph, bool keeps_inputs);

/// Stops passing a node's subgraphs the outer values that none of them reads. A constant that nothing else
/// reads goes too, as when a rule has replaced a weight.
void remove_unused_captures(Graph& graph, Node& node);

/// Frees the names of the wires that rewriting has left with no source and no reader.
void forget_stray_wires(Graph& graph);

/// Renames nodes whose name an earlier one has, which ONNX Runtime refuses, and with `all`, unnamed ones.
bool make_node_names_unique(Graph& graph, bool all);

/// Names new constants after their first reader.
void name_new_constants(Graph& graph);

/// Notes on each node with subgraphs the names of the outer values that they read.
bool note_captures(Graph& graph);

}  // namespace sardonyx
