#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// NumPy takes any byte but zero for true, and Pillow's masks have 255, but most kernels need 0 or 1. Returns
/// the graph's inputs with copies of the tensors that have other bytes, or nothing if none needs one.
std::optional<std::vector<Value>> with_valid_bools(const Graph& graph, std::span<const Value> inputs);

}  // namespace sardonyx
