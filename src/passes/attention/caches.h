#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Turns each FusedAttention in float32 that reads KV caches into a CachedAttention, which also appends to
/// them and converts them.
void fuse_caches_into_attention(Graph& graph);

}  // namespace sardonyx
