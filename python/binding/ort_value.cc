#include "binding/ort_value.h"

#include "sardonyx/error.h"

namespace sardonyx::python {

const Tensor& OrtValue::tensor() const {
  if (value.is_none()) refuse("The OrtValue holds no value.");
  if (!value.is_tensor()) refuse("The OrtValue holds a " + to_string(*declared_type) + ", not a tensor.");
  return value.tensor();
}

Tensor OrtValue::writable_tensor() const {
  if (!is_writable) refuse("The OrtValue cannot be written, as its memory is read-only.");
  return tensor();
}

void refuse(const std::string& problem) { throw Error(ErrorCode::kInvalidArgument, problem); }

int bit_width(DType dtype) {
  switch (dtype) {
    case DType::kInt2:
    case DType::kUInt2: return 2;
    case DType::kInt4:
    case DType::kUInt4:
    case DType::kFloat4E2M1: return 4;
    case DType::kFloat6E2M3:
    case DType::kFloat6E3M2: return 6;
    default: return static_cast<int>(element_size(dtype)) * 8;
  }
}

void check_lengths(const Shape& shape) {
  for (const int64_t length : shape) {
    if (length < 0) refuse("A shape cannot have the negative length " + std::to_string(length) + ".");
  }
}

Tensor foreign_tensor(DType dtype, Shape shape, uintptr_t address, std::shared_ptr<void> owner, int device) {
  if (dtype == DType::kString) refuse("Strings cannot be given as plain memory; use an array of them.");
  check_lengths(shape);
  Tensor tensor(dtype, std::move(shape), reinterpret_cast<void*>(address), std::move(owner), device);
  // PyTorch gives an empty tensor a null pointer.
  if (tensor.size() == 0) return tensor;
  if (address == 0) refuse("The pointer is null, but the tensor is not empty.");
  const bool is_complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
  const size_t alignment = element_size(dtype) / (is_complex ? 2 : 1);
  if (address % alignment != 0) {
    refuse("The pointer is not aligned: " + to_string(dtype) + " needs a multiple of " +
           std::to_string(alignment) + ".");
  }
  return tensor;
}

}  // namespace sardonyx::python
