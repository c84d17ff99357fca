#pragma once

#include "graph/graph.h"
#include "ops/core/traits.h"

// What each node means for a model that works in 16-bit floats, from the traits of its operator.
namespace sardonyx {

/// That of the node's operator, whatever its types and attributes.
PrecisionRole operator_role(const Node& node);
/// That of this node when a model is lowered. It is kKept unless the node works on float32.
PrecisionRole precision_role(const Node& node);

/// Whether more precise operands only make the node's results more precise.
bool gains_by_raising(const Node& node);

/// Whether an input or output is float32, and changes its type when the node is lowered.
bool is_lowered_input(const Node& node, size_t index);
bool is_lowered_output(const Node& node, size_t index);

/// Whether the node reads this input as a position, a count, an angle or a scale, which rounding would spoil.
bool needs_exact_input(const Node& node, size_t index);

/// Whether the node takes its inputs in any float type and gives the same results: Shape, Cast and the like.
bool reads_any_precision(const Node& node);

/// Whether the standard, at the node's opset, lets it and the Cast nodes around it work in `target`. The
/// engine accepts more, so this matters only to a model that is written to a file.
bool standard_allows(const Node& node, DType target);

}  // namespace sardonyx
