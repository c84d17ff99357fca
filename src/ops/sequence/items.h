#pragma once

#include "ops/core/op.h"

// Facts about the items of sequences.
namespace sardonyx {

/// The same type and constant lengths, with a new symbol for each other length. It turns what holds for each
/// of several values, such as a sequence's items, into a fact about one that does not equate it with the
/// rest.
Fact with_fresh_symbols(const Fact& fact);

/// What holds for one item of a sequence input.
Fact item_fact(const ShapeContext& context, size_t input);

/// A sequence whose items are each like `item`.
Fact sequence_fact(const Fact& item);

}  // namespace sardonyx
