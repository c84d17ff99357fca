#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace sardonyx {

/// The stored tables in which an input's elements are looked up.
struct TableUse {
  /// The rows of the shortest.
  int64_t length = 0;
  /// Up to 1024 of those, from the greatest magnitude down.
  Ints largest_rows;
};

/// By the name of the input, in an analysed main graph.
std::map<std::string, TableUse> find_tables(const Graph& graph);

}  // namespace sardonyx
