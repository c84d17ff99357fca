#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

struct Findings {
  std::vector<std::string> faults;
  /// The operators of other vendors, of which nothing is known. Each is a fault too.
  std::vector<std::string> unchecked;
};

/// Adds what is wrong with the attributes, types and shapes of a main graph whose inputs have their facts. A
/// node is not blamed for what follows from the fault of another.
void check_graph(Graph& graph, Findings& findings);

}  // namespace sardonyx
