#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "sardonyx/device.h"

namespace sardonyx {

/// An input and an output of a graph, by their positions, to which a run may give the same memory.
struct GraphState {
  size_t input;
  size_t output;
};

/// Those that a Stateful node links, where nothing needs the input's elements after that node.
std::vector<GraphState> find_states(const Graph& graph);

/// Whether the output is bound to the very tensor that is the input, and that is on the host.
bool is_bound_in_place(const GraphState& state, std::span<const Value> inputs,
                       std::span<const OutputBinding> outputs);

}  // namespace sardonyx
