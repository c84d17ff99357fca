#pragma once

#include "cpu/kernels/kernels.h"
#include "graph/graph.h"

namespace sardonyx::cpu {

/// Joins a pointwise convolution to the depthwise one that reads it. Of the image between them, only a few
/// lines of a few channels then ever exist. Epilogues must be fused already.
void join_pointwise_to_depthwise(Graph& graph, const Kernels& kernels);

}  // namespace sardonyx::cpu
