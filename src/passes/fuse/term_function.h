#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/elementwise/opcode.h"
#include "ops/fused/fused.h"

namespace sardonyx {

/// What a UnaryOp, a BinaryOp or a Clip computes, and nothing for any other operator.
std::optional<ElementFunction> function_of(const Op* op);

/// The same for a term of a fused node. A Clip whose bounds are constant floats becomes a kClamp.
std::optional<ElementFunction> function_of(const Fused::Term& term, const Node& node);

}  // namespace sardonyx
