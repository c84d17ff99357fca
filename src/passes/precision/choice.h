#pragma once

#include <unordered_set>

#include "base/function_ref.h"
#include "graph/graph.h"
#include "passes/precision/constants.h"

namespace sardonyx {

/// The nodes that lower_precision() makes work in `target`.
std::unordered_set<const Node*> choose_lowered_nodes(const Graph& graph, DType target,
                                                     FunctionRef<bool(const Node&)> may_lower, Masks masks);

}  // namespace sardonyx
