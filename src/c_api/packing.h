#pragma once

#include "sardonyx/value.h"

// Callers keep two 4-bit elements or four 2-bit elements in a byte, with the first in the low bits, and their
// memory need not be aligned. The engine keeps an element in a byte, and needs alignment. A *caller's tensor*
// is a Tensor with the true type and shape, whose memory is in the callers' form.
namespace sardonyx::c_api {

/// The size of a caller's tensor. Throws for a negative length, or a size that no memory could have.
size_t packed_size(DType dtype, const Shape& shape);

/// Whether the engine can read and write a caller's tensor where it is.
bool suits_engine(const Tensor& callers);

/// These two share the tensors that need no change.
Value to_engine(const Value& callers);
Value from_engine(const Value& value);

/// Copies between callers' tensors of one type and shape, wherever they are.
void copy_packed(const Tensor& from, Tensor& to);

}  // namespace sardonyx::c_api
