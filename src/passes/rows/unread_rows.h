#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Where a Gather or Slice keeps a few rows, such as a class token, picks them before the layers that treat
/// each row alone. Elementwise nodes must not have been fused yet.
void skip_unread_rows(Graph& graph);

}  // namespace sardonyx
