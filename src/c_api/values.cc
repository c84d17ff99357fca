#include "c_api/values.h"

#include "c_api/packing.h"
#include "c_api/table.h"
#include "c_api/types.h"

struct OrtEnv;
struct OrtSyncStream;

const sardonyx::Tensor& OrtValue::tensor() const {
  if (!value.is_tensor()) sardonyx::c_api::refuse("The value is not a tensor.");
  return value.tensor();
}

sardonyx::Tensor& OrtValue::tensor() { return const_cast<sardonyx::Tensor&>(std::as_const(*this).tensor()); }

namespace sardonyx::c_api {
namespace {

Shape shape_of(const int64_t* lengths, size_t rank) {
  const auto shape = array_of(lengths, rank, "lengths");
  return {shape.begin(), shape.end()};
}

OrtValue borrow_value(const OrtMemoryInfo& memory, void* data, size_t bytes, DType dtype, Shape shape) {
  if (dtype == DType::kString)
    refuse("A tensor of strings cannot lie in the caller's memory. Make it with CreateTensorAsOrtValue.");
  const size_t needed = packed_size(dtype, shape);
  if (bytes < needed || (!data && needed > 0)) {
    refuse("The tensor needs " + std::to_string(needed) + " bytes, but its memory has " +
           std::to_string(data ? bytes : 0) + ".");
  }
  return {Tensor(dtype, std::move(shape), data, nullptr, memory.device()), memory};
}

int kind_of(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kTensor: return kTensorKind;
    case Value::Kind::kSequence: return kSequenceKind;
    case Value::Kind::kMap: return kMapKind;
    case Value::Kind::kNone: break;
  }
  return kUnknownKind;
}

OrtTypeInfo type_info_of(const OrtValue& value) {
  if (value.item_type) return OrtTypeInfo({.kind = ValueType::Kind::kSequence, .content = value.item_type});
  if (value.value.kind() == Value::Kind::kMap) return OrtTypeInfo(type_of(value.value));
  OrtTypeInfo info;
  if (value.value.is_tensor()) info.tensor = info_of(value.tensor());
  return info;
}

std::byte* element_at(Tensor& tensor, std::span<const int64_t> place) {
  if (tensor.dtype() == DType::kString) refuse("TensorAt does not take a tensor of strings.");
  if (packed_size(tensor.dtype(), {2}) == 1)
    refuse("An element of " + to_string(tensor.dtype()) + " has no address.");
  if (place.size() != tensor.rank()) refuse("TensorAt needs " + std::to_string(tensor.rank()) + " indices.");
  int64_t offset = 0;
  for (size_t axis = 0; axis < place.size(); ++axis) {
    if (place[axis] < 0 || place[axis] >= tensor.shape()[axis])
      refuse("The index " + std::to_string(place[axis]) + " is outside axis " + std::to_string(axis) + ".");
    offset = offset * tensor.shape()[axis] + place[axis];
  }
  return tensor.bytes() + offset * element_size(tensor.dtype());
}

void add_tensor_makers(Table& table) {
  table.add("CreateTensorAsOrtValue",
            [](OrtAllocator& allocator, const int64_t* lengths, size_t rank, int type, OrtValue*& out) {
              out = new OrtValue(allocate_value(allocator, dtype_of(type), shape_of(lengths, rank)));
            });
  table.add("CreateTensorWithDataAsOrtValue",
            [](const OrtMemoryInfo& memory, void* data, size_t bytes, const int64_t* lengths, size_t rank,
               int type, OrtValue*& out) {
              out = new OrtValue(borrow_value(memory, data, bytes, dtype_of(type), shape_of(lengths, rank)));
            });
  table.add("CreateTensorWithDataAndDeleterAsOrtValue",
            [](OrtAllocator& deleter, void* data, size_t bytes, const int64_t* lengths, size_t rank, int type,
               OrtValue*& out) {
              auto value = std::make_unique<OrtValue>(
                  borrow_value(info_of(deleter), data, bytes, dtype_of(type), shape_of(lengths, rank)));
              // Only now, since after a failure the memory is still the caller's.
              value->tensor().rebind(data, Allocation<std::byte>(static_cast<std::byte*>(data), {&deleter}));
              out = value.release();
            });
  table.add_release<OrtValue>("ReleaseValue");
}

void add_tensor_readers(Table& table) {
  table.add("GetTensorMutableData", [](OrtValue& value, void*& out) { out = value.tensor().bytes(); });
  table.add("GetTensorData", [](const OrtValue& value, const void*& out) { out = value.tensor().bytes(); });
  table.add("GetTensorMemoryInfo", [](const OrtValue& value, const OrtMemoryInfo*& out) {
    value.tensor();
    out = &value.memory;
  });
  table.add("GetTensorSizeInBytes", [](const OrtValue& value, size_t& out) {
    const Tensor& tensor = value.tensor();
    if (tensor.dtype() == DType::kString) refuse("A tensor of strings has no size in bytes.");
    out = packed_size(tensor.dtype(), tensor.shape());
  });
  table.add("GetTensorTypeAndShape", [](const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
    out = new OrtTensorTypeAndShapeInfo(info_of(value.tensor()));
  });
  table.add("GetTensorElementTypeAndShapeDataReference",
            [](const OrtValue& value, int& type, const int64_t*& lengths, size_t& rank) {
              type = element_type_of(value.tensor().dtype());
              rank = value.tensor().rank();
              lengths = rank == 0 ? nullptr : value.tensor().shape().data();
            });
  table.add("TensorAt", [](OrtValue& value, const int64_t* place, size_t rank, void*& out) {
    out = element_at(value.tensor(), array_of(place, rank, "indices"));
  });
  table.add("CopyTensors", [](const OrtEnv& /*environment*/, const OrtValue* const* from, OrtValue* const* to,
                              OrtSyncStream* /*stream*/, size_t count) {
    const auto sources = pointers_of(from, count, "sources");
    const auto targets = pointers_of(to, count, "targets");
    for (size_t i = 0; i < count; ++i) copy_packed(sources[i]->tensor(), targets[i]->tensor());
  });
}

}  // namespace

OrtValue allocate_value(OrtAllocator& allocator, DType dtype, Shape shape) {
  const OrtMemoryInfo& memory = info_of(allocator);
  const size_t bytes = packed_size(dtype, shape);
  if (dtype == DType::kString) {
    if (memory.device() != kHost) refuse("Strings cannot be on a GPU.");
    return {Tensor(dtype, std::move(shape)), memory};
  }
  const std::shared_ptr<void> owner = shared_memory(allocator, bytes);
  return {Tensor(dtype, std::move(shape), owner.get(), owner, memory.device()), memory};
}

OrtValue copy_of(const Tensor& tensor, OrtAllocator& allocator) {
  OrtValue copy = allocate_value(allocator, tensor.dtype(), tensor.shape());
  copy_packed(tensor, copy.tensor());
  return copy;
}

ValueType type_of(const Value& value) {
  if (value.kind() != Value::Kind::kMap) return {.dtype = value.tensor().dtype()};
  return {.kind = ValueType::Kind::kMap,
          .dtype = value.map_keys().dtype(),
          .content = std::make_shared<ValueType>(type_of(value.map_values()))};
}

void add_value_functions(Table& table) {
  add_tensor_makers(table);
  add_tensor_readers(table);
  table.add("HasValue", [](const OrtValue& value, int& out) { out = !value.value.is_none(); });
  table.add("IsTensor", [](const OrtValue& value, int& out) { out = value.value.is_tensor(); });
  table.add("IsSparseTensor", [](const OrtValue& /*value*/, int& out) { out = 0; });
  table.add("GetValueType", [](const OrtValue& value, int& out) { out = kind_of(value.value); });
  table.add("GetTypeInfo",
            [](const OrtValue& value, OrtTypeInfo*& out) { out = new OrtTypeInfo(type_info_of(value)); });
}

}  // namespace sardonyx::c_api
