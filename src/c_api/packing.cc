#include "c_api/packing.h"

#include <algorithm>

#include "c_api/status.h"
#include "sardonyx/device.h"

namespace sardonyx::c_api {
namespace {

int elements_per_byte(DType dtype) {
  switch (dtype) {
    case DType::kInt4:
    case DType::kUInt4:
    case DType::kFloat4E2M1: return 2;
    case DType::kInt2:
    case DType::kUInt2: return 4;
    default: return 1;
  }
}

Tensor bytes_of(Tensor callers) {
  const auto size = static_cast<int64_t>(packed_size(callers.dtype(), callers.shape()));
  return {DType::kUInt8, {size}, callers.bytes(), callers.owner(), callers.device()};
}

Tensor unpacked(const Tensor& callers) {
  if (suits_engine(callers)) return callers;
  const Tensor source = to_device(bytes_of(callers), kHost);
  Tensor tensor(callers.dtype(), callers.shape());
  const int per_byte = elements_per_byte(callers.dtype());
  const int bits = 8 / per_byte;
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  const int64_t size = static_cast<int64_t>(tensor.byte_size());
  for (int64_t i = 0; i < size; ++i)
    tensor.bytes()[i] = source.bytes()[i / per_byte] >> (i % per_byte * bits) & mask;
  return tensor;
}

Tensor packed(const Tensor& tensor) {
  // The engine may give out strings that it, or a feed, still holds.
  if (tensor.dtype() == DType::kString) return tensor.clone();
  const int per_byte = elements_per_byte(tensor.dtype());
  if (per_byte == 1) return tensor;
  const Tensor source = to_device(tensor, kHost);
  Tensor bytes(DType::kUInt8, {static_cast<int64_t>(packed_size(tensor.dtype(), tensor.shape()))});
  std::fill_n(bytes.bytes(), bytes.size(), std::byte{});
  for (int64_t i = 0; i < source.size(); ++i)
    bytes.bytes()[i / per_byte] |= source.bytes()[i] << (i % per_byte * (8 / per_byte));
  bytes = to_device(bytes, tensor.device());
  return {tensor.dtype(), tensor.shape(), bytes.bytes(), bytes.owner(), bytes.device()};
}

/// A map is left as it is, since callers can reach only copies of its parts.
Value with_each_tensor(const Value& value, Tensor (*change)(const Tensor&)) {
  if (value.is_tensor()) return change(value.tensor());
  if (value.kind() != Value::Kind::kSequence) return value;
  std::vector<Value> items;
  items.reserve(value.items().size());
  for (const Value& item : value.items()) items.push_back(with_each_tensor(item, change));
  return Value::sequence(std::move(items));
}

}  // namespace

size_t packed_size(DType dtype, const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t length) { return length < 0; }))
    throw Error(ErrorCode::kFail, "A tensor cannot have a negative length.");
  if (std::ranges::count(shape, 0) > 0) return 0;
  auto size = static_cast<int64_t>(element_size(dtype));
  for (const int64_t length : shape) {
    if (__builtin_mul_overflow(size, length, &size)) refuse("The tensor has too many elements.");
  }
  return (size - 1) / elements_per_byte(dtype) + 1;
}

bool suits_engine(const Tensor& callers) {
  const size_t alignment = std::min(element_size(callers.dtype()), sizeof(int64_t));
  return elements_per_byte(callers.dtype()) == 1 &&
         reinterpret_cast<uintptr_t>(callers.bytes()) % alignment == 0;
}

Value to_engine(const Value& callers) { return with_each_tensor(callers, unpacked); }

Value from_engine(const Value& value) { return with_each_tensor(value, packed); }

void copy_packed(const Tensor& from, Tensor& to) {
  // This also words the error.
  if (from.dtype() == DType::kString || from.dtype() != to.dtype() || from.shape() != to.shape())
    return copy_tensor(from, to);
  Tensor target = bytes_of(to);
  copy_tensor(bytes_of(from), target);
}

}  // namespace sardonyx::c_api
