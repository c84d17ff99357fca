#pragma once

#include <unordered_set>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace sardonyx {

/// The nodes that lower_precision() makes work in `target`.
std::unordered_set<const Node*> choose_lowered_nodes(const Graph& graph, DType target,
                                                     FunctionRef<bool(const Node&)> may_lower);

}  // namespace sardonyx
