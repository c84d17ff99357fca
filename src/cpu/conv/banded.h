#pragma once

#include "graph/graph.h"

namespace sardonyx::cpu {

/// Joins a pointwise convolution to the depthwise one that reads it, where the image between them would not
/// fit the cache. Only the few lines under the depthwise kernel then ever exist. Epilogues must be fused
/// already.
void join_pointwise_to_depthwise(Graph& graph);

}  // namespace sardonyx::cpu
