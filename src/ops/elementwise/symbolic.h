#pragma once

#include <optional>

#include "ops/elementwise/binary.h"

namespace sardonyx {

/// The result for two elements of type `dtype` that may be symbolic, or nothing if it cannot be stated. A
/// bool is 0 or 1, and one that is not certain is a fresh symbol.
std::optional<Dim> apply_symbolically(Opcode function, DType dtype, const Dim& a, const Dim& b);

/// Wrapped into int32, in which exporters often hold lengths.
Dim as_int32(const Dim& value);

}  // namespace sardonyx
