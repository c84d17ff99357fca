#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "sardonyx/model_info.h"
#include "sardonyx/value.h"

namespace sardonyx::python {

/// A value that Python holds without converting it. Its tensors keep their memory alive.
struct OrtValue {
  Value value;
  /// False for the memory of a read-only array.
  bool is_writable = true;
  /// The type of what is not a tensor, as the model states it: an empty sequence could not tell.
  std::shared_ptr<const ValueType> declared_type;

  /// Each throws if there is no such tensor.
  const Tensor& tensor() const;
  Tensor writable_tensor() const;
};

/// Throws InvalidArgument.
[[noreturn]] void refuse(const std::string& problem);

/// Eight times the element size, except for the types that are padded to a byte.
int bit_width(DType dtype);
void check_lengths(const Shape& shape);

/// A tensor on memory from outside, once what can be checked of that memory has been.
Tensor foreign_tensor(DType dtype, Shape shape, uintptr_t address, std::shared_ptr<void> owner, int device);

}  // namespace sardonyx::python
