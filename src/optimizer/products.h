#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Makes one MatMul and a Split of three MatMul nodes that multiply one value by constant matrices of one
/// shape. If each then adds a constant bias, that is done once too. Returns whether it found any.
bool merge_projections(Graph& graph, int opset);

}  // namespace sardonyx
