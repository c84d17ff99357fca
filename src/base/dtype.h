#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "sardonyx/dtype.h"

namespace sardonyx {

inline constexpr int kDTypeCount = 29;

/// The type with this number in the file format. Throws for an unknown number, and for zero.
DType dtype_from_onnx(int64_t number);
/// The name inside "tensor(...)": "float", "double", "float8e4m3fn".
std::string_view onnx_name(DType dtype);
/// Bits per element in a file; zero for strings.
int bit_width(DType dtype);

bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
bool is_complex(DType dtype);
inline bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

/// Calls `body.template operator()<T>()` for the one of Types that `dtype` names.
template <class... Types, class Body>
void dispatch(DType dtype, const Body& body) {
  const bool found = ((dtype == kDTypeOf<Types> && (body.template operator()<Types>(), true)) || ...);
  if (!found) fail(ErrorCode::kNotImplemented, "the element type {} is not supported here", dtype);
}

/// The types that the kernel of a FloatOp sees.
template <class Body>
void dispatch_float(DType dtype, const Body& body) {
  dispatch<float, double>(dtype, body);
}

/// The types that the kernel of a NumericOp sees.
template <class Body>
void dispatch_numeric(DType dtype, const Body& body) {
  dispatch<float, double, int64_t, uint64_t>(dtype, body);
}

}  // namespace sardonyx
