#pragma once

#include "graph/graph.h"

namespace sardonyx::cpu {

/// Joins a DequantizeLinear to the global average of an image, which then sums the codes
/// themselves.
void average_codes(Graph& graph);

}  // namespace sardonyx::cpu
