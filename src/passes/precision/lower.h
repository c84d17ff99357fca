#pragma once

#include "base/function_ref.h"
#include "graph/graph.h"
#include "passes/precision/constants.h"

namespace sardonyx {

/// Makes the float32 nodes of a bound and inferred graph work in `target`, float16 or bfloat16, and converts
/// their weights. The graph's inputs and outputs stay float32, and so do sensitive operators and the nodes
/// that `may_lower` refuses. The graph stays sorted and inferred, and gains only standard Cast nodes.
void lower_precision(Graph& graph, DType target, FunctionRef<bool(const Node&)> may_lower,
                     Masks masks = Masks::kSaturate);

}  // namespace sardonyx
