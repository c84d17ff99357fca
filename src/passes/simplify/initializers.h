#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Gives the initializers of these names other values, in subgraphs too. Throws if a type or shape differs.
/// Returns the names that no initializer has.
std::vector<std::string> replace_initializers(Graph& graph, const std::map<std::string, Tensor>& values);

/// Makes constants of the inputs that have a default value.
void freeze_defaults(Graph& graph);

}  // namespace sardonyx
