#pragma once

#include <optional>

#include "ops/core/builder.h"

// Looking through nodes that only reshape or scale, and reshaping to symbolic lengths.
namespace sardonyx {

/// The producer of a wire, if it only gives its input another shape.
const Node* view_producer(const Wire* wire);

/// What a chain of views reads, or null if something else reads that or any of them.
Wire* sole_source(Wire* wire);

/// The input of the Mul or Div that makes `wire` by scaling with a finite constant other than zero, or null.
/// That constant is multiplied into `scale`.
Wire* unscaled(const Wire* wire, double& scale);

/// The quotient, if the division is exact for every value of the symbols.
std::optional<Dim> exact_quotient(const Dim& dividend, const Dim& divisor);

/// A vector of lengths with 1 in place of those at `axes`.
Wire* with_unit_lengths(Builder& builder, Wire* lengths, const Ints& axes);

/// Whether each length of `to` is a constant multiple or fraction of a product of lengths of `from`.
bool can_regroup(const Dims& from, const Dims& to);
/// `input` under a shape of equal size. Throws NotKnownYet unless can_regroup().
Wire* regrouped(Builder& builder, Wire* input, const Dims& shape);

}  // namespace sardonyx
