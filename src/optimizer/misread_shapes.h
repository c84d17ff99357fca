#pragma once

#include "graph/graph.h"

// The onnx package infers another shape for a few nodes than runtimes give them. A model with such a node
// passes its checker only while nothing contradicts that shape, and folding makes constants that do.
namespace sardonyx {

bool is_misread(const Node& node);

/// Follows each such node, in subgraphs too, with a Reshape to the shape that it really has. A Gemm of a
/// vector gets one before it.
void restate_misread_shapes(Graph& graph, int opset);

}  // namespace sardonyx
