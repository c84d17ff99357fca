#pragma once

#include "cpu/kernels/kernels.h"
#include "graph/graph.h"

namespace sardonyx::cpu {

/// Joins the product of an image and a gate for each of its channels, which ends a squeeze-and-excitation, to
/// the pointwise convolution that reads it. Epilogues must be fused already.
void join_gates_to_pointwise(Graph& graph, const Kernels& kernels);

}  // namespace sardonyx::cpu
