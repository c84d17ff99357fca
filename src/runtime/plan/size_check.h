#pragma once

#include <span>

#include "graph/graph.h"

namespace sardonyx {

/// Throws a std::bad_alloc that names the node if one of its results is larger than all the memory that the
/// process could have. Fitting a kernel to such shapes could itself take minutes.
void check_results_can_exist(const Node& node, std::span<const Fact> results);

/// The same for a node that repeats strings, whose letters no shape counts. `shape` is that of its result.
void check_text_can_exist(const Node& node, std::span<const Value* const> inputs, const Shape& shape);

}  // namespace sardonyx
