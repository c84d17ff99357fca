#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Gives a node an operator of which nothing is known, and hides it from rules.
void seal(Node& node);

/// Binds and infers a main graph, starting from its inputs' facts. A node that is unknown or invalid is
/// sealed, so that it goes through the passes unchanged. Returns why, for each standard node among those.
std::vector<std::string> analyse_leniently(Graph& graph);

}  // namespace sardonyx
