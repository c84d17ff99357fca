#pragma once

#include "graph/graph.h"

namespace sardonyx::gpu {

/// Whether a node is a convolution that suits our depthwise kernel.
bool is_depthwise(const Node& node);

/// Makes convolutions and poolings channels-last, which tensor cores and our kernels prefer. But without
/// tensor cores, cuDNN's good engines are for channels first, so exact float32 stays as it is. The bias of
/// such a convolution becomes an Add, which then joins the elementwise nodes after it.
void choose_layouts(Graph& graph, bool allows_tf32, bool throughout);

}  // namespace sardonyx::gpu
