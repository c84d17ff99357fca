#pragma once

#include "c_api/memory.h"
#include "sardonyx/model_info.h"
#include "sardonyx/value.h"

struct OrtValue {
  /// Throws for any other kind of value.
  const sardonyx::Tensor& tensor() const;
  sardonyx::Tensor& tensor();

  /// Its tensors are in the callers' form; see packing.h.
  sardonyx::Value value;
  OrtMemoryInfo memory;
  /// For a sequence, which may have no item to tell it.
  std::shared_ptr<const sardonyx::ValueType> item_type;
};

namespace sardonyx::c_api {

/// A tensor in the allocator's memory. Its numbers are not set.
OrtValue allocate_value(OrtAllocator& allocator, DType dtype, Shape shape);
/// Of a caller's tensor.
OrtValue copy_of(const Tensor& tensor, OrtAllocator& allocator);

/// Without the shapes of tensors.
ValueType type_of(const Value& value);

}  // namespace sardonyx::c_api
