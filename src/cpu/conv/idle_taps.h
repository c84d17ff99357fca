#pragma once

#include "graph/graph.h"

namespace sardonyx::cpu {

/// Takes from a convolution the taps that only ever fall on its padding, such as all but one row of the
/// kernel for an image that is one row high.
void drop_idle_taps(Graph& graph);

}  // namespace sardonyx::cpu
