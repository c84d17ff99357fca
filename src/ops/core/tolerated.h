#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Throws if an inferred node has a form that the standard forbids, and that runs only because ONNX Runtime
/// runs it.
void refuse_tolerated_forms(const Node& node);

}  // namespace sardonyx
