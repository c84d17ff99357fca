#pragma once

#include "base/function_ref.h"
#include "graph/graph.h"
#include "passes/core/rule.h"

namespace sardonyx {

/// Puts a float32 convolution or pooling into a ChannelsLast, between two transposes.
Rule channels_last_rule();

/// Applies that rule and its like, except where a node is faster planar. With `throughout`, transposes then
/// move through the nodes between until they cancel, so that few remain but at the edges.
void use_channels_last(Graph& graph, bool throughout);
/// The same for those convolutions and poolings, of any type, that are wanted, and for nothing else.
void use_channels_last_for_windows(Graph& graph, bool throughout, FunctionRef<bool(const Node&)> is_wanted);

}  // namespace sardonyx
