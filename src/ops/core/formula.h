#pragma once

#include "ops/core/builder.h"

// Steps that many formulas share. A length is a wire with one int64 element, of rank 1.
namespace sardonyx::formula {

/// float32 for a narrower float; otherwise the type itself.
DType working_type(DType dtype);
inline Wire* widen(Builder& builder, Wire* input) {
  return builder.cast(input, working_type(input->fact.dtype));
}

/// These add nothing for a factor of 1 and for a null addend.
Wire* times(Builder& builder, Wire* input, double factor);
Wire* plus(Builder& builder, Wire* input, Wire* addend);

/// Throws NotKnownYet if the rank is unknown.
const Dims& shape_of(const Wire* input);
/// The length of an axis; a negative one counts from the end.
Wire* length(Builder& builder, Wire* input, int64_t axis);
/// 0, 1, ..., count - 1 for a length.
Wire* positions(Builder& builder, Wire* count);

Wire* concat(Builder& builder, const Wires& parts, int64_t axis);
Wire* slice(Builder& builder, Wire* input, int64_t axis, Wire* begin, Wire* end);
Wire* slice(Builder& builder, Wire* input, int64_t axis, int64_t begin, int64_t end);
/// One position of an axis, which is dropped.
Wire* pick(Builder& builder, Wire* input, int64_t axis, int64_t index);
/// Adds nothing if there are no axes.
Wire* unsqueeze(Builder& builder, Wire* input, const Ints& axes);
/// Lengthens an axis to at least `count`, with a rank-0 `filler`, or zeros if that is null.
Wire* pad_to(Builder& builder, Wire* input, int64_t axis, Wire* count, Wire* filler = nullptr);

/// Copies the nodes of a bound graph, which read `arguments` for its inputs. Returns its outputs.
Wires inline_graph(Builder& builder, const Graph& graph, const Wires& arguments);

}  // namespace sardonyx::formula
