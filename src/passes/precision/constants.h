#pragma once

#include "graph/graph.h"

// Whether float32 constants survive in a 16-bit type, and their conversion.
namespace sardonyx {

/// From best to worst.
enum class ConstantFit {
  kFits,
  /// Some values are too large, but only stand for infinity, as in a mask.
  kSaturates,
  kIsLost,
};

/// What becomes of the huge finite numbers with which models mask.
enum class Masks {
  /// They take the nearest that fit. A row that is all masked stays finite, but gets other weights.
  kSaturate,
  /// They stay float32, and so does what reads them, up to the Softmax.
  kKeep,
};

/// The worst among the node's constant operands. Masks are told by their size, and `feeds_softmax` lets
/// smaller ones count.
ConstantFit fit_of_constants(const Node& node, DType target, bool feeds_softmax, Masks masks);

/// The tensor in `target`. Finite values stay finite, and masks that can be added in float32 still can.
Tensor saturated(const Tensor& tensor, DType target);

/// The element with which a float32 ConstantOfShape fills its output.
Tensor fill_value(const Node& node);

}  // namespace sardonyx
