#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Makes the arithmetic of a bound and inferred graph work in float32 where it worked in float16 or bfloat16,
/// and converts its weights. A result is rounded only for a reader that is not arithmetic: an output, a
/// comparison, a subgraph. A Cast of the file still rounds, unless it follows a Softmax. The graph stays
/// sorted and inferred.
void raise_precision(Graph& graph);

}  // namespace sardonyx
