#pragma once

#include "graph/graph.h"

namespace sardonyx::cpu {

/// Where a few rows are multiplied by the transposition of a large computed matrix, transposes the rows and
/// the result instead.
void turn_thin_products(Graph& graph);

}  // namespace sardonyx::cpu
