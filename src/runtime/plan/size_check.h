#pragma once

#include <span>

#include "graph/graph.h"

namespace sardonyx {

/// Throws a std::bad_alloc that names the node if one of its results is larger than all the memory that the
/// process could have. Fitting a kernel to such shapes could itself take minutes.
void check_results_can_exist(const Node& node, std::span<const Fact> results);

}  // namespace sardonyx
