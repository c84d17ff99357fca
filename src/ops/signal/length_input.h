#pragma once

#include "base/error.h"
#include "ops/core/shape_context.h"

namespace sardonyx {

/// The value of an input that holds one length, or a fresh symbol if it is not known yet.
inline Dim length_input(const ShapeContext& context, size_t index) {
  const Dims values = context.input(index).shape ? context.lengths(index) : unknown_dims(1);
  require(values.size() == 1, "input {} must be one number, but there are {}", index, values.size());
  return values[0];
}

}  // namespace sardonyx
