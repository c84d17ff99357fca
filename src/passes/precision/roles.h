#pragma once

#include "graph/graph.h"

// What each operator means for a model that works in 16-bit floats.
namespace sardonyx {

enum class PrecisionRole {
  /// Stays float32, like every operator that is not listed.
  kKept,
  /// Stays float32, and its results may well not fit 16 bits.
  kWidening,
  /// Lowered. Its results are about as large as its operands.
  kPlain,
  /// Lowered. Its results are small whatever its operands are.
  kBounded,
  /// Lowered. A product, norm or attention, which sums in float32 inside its kernel.
  kLayer,
  /// Computes nothing, so it takes whichever type saves a Cast.
  kMovement,
  /// Gives indices or truth values, and is lowered only if its operands already are.
  kComparison,
};

/// That of the node's operator, whatever its types and attributes.
PrecisionRole operator_role(const Node& node);
PrecisionRole precision_role(const Node& node);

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
