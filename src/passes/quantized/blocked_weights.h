#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Gives constants that are quantised in blocks to MatMulNBits and GatherBlockQuantized, with several codes
/// to a byte. Large matrices with coarser scales go to MatMulNBits too. It must come before constants are
/// folded, which would turn them into floats.
void keep_weights_in_blocks(Graph& graph);

}  // namespace sardonyx
