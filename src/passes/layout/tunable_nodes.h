#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Gives each convolution, pooling and product the layout and type that its tuned kernel takes, and converts
/// its result back. Nothing is folded, merged or dropped, so every value of the file is still computed, and
/// rounded to its own type.
void make_nodes_tunable(Graph& graph);

}  // namespace sardonyx
