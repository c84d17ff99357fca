#include "binding/dlpack.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "binding/convert.h"
#include "binding/gil.h"
#include "sardonyx/device.h"

namespace sardonyx::python {
namespace {

/// The version whose features are used. The header may be later.
constexpr DLPackVersion kVersion{.major = 1, .minor = 1};
static_assert(kVersion.major == DLPACK_MAJOR_VERSION && kVersion.minor <= DLPACK_MINOR_VERSION);

/// How Python's protocol names CUDA's legacy default stream.
constexpr int kDefaultStream = 1;

struct TypeCode {
  DType dtype;
  DLDataTypeCode code;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {DType::kInt2, kDLInt},
    {DType::kInt4, kDLInt},
    {DType::kInt8, kDLInt},
    {DType::kInt16, kDLInt},
    {DType::kInt32, kDLInt},
    {DType::kInt64, kDLInt},
    {DType::kUInt2, kDLUInt},
    {DType::kUInt4, kDLUInt},
    {DType::kUInt8, kDLUInt},
    {DType::kUInt16, kDLUInt},
    {DType::kUInt32, kDLUInt},
    {DType::kUInt64, kDLUInt},
    {DType::kFloat16, kDLFloat},
    {DType::kFloat32, kDLFloat},
    {DType::kFloat64, kDLFloat},
    {DType::kBFloat16, kDLBfloat},
    {DType::kComplex64, kDLComplex},
    {DType::kComplex128, kDLComplex},
    {DType::kBool, kDLBool},
    {DType::kFloat8E4M3FN, kDLFloat8_e4m3fn},
    {DType::kFloat8E4M3FNUZ, kDLFloat8_e4m3fnuz},
    {DType::kFloat8E5M2, kDLFloat8_e5m2},
    {DType::kFloat8E5M2FNUZ, kDLFloat8_e5m2fnuz},
    {DType::kFloat8E8M0, kDLFloat8_e8m0fnu},
    {DType::kFloat6E2M3, kDLFloat6_e2m3fn},
    {DType::kFloat6E3M2, kDLFloat6_e3m2fn},
    {DType::kFloat4E2M1, kDLFloat4_e2m1fn},
});

/// A capsule holds a DLManagedTensorVersioned, or in the form before version 1 a DLManagedTensor.
template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;

/// Whoever takes a capsule renames it, and calls the tensor's deleter in the end.
template <class Managed>
constexpr const char* kCapsuleName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kTakenCapsuleName = kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

template <class Managed>
void call_deleter(void* pointer) noexcept {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

/// The protocol's error for a tensor that cannot be exchanged.
[[noreturn]] void cannot_exchange(const std::string& problem) { throw nb::buffer_error(problem.c_str()); }

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

DLDevice device_of(const Tensor& tensor) {
  if (tensor.device() == kHost) return {.device_type = kDLCPU, .device_id = 0};
  return {.device_type = kDLCUDA, .device_id = tensor.device()};
}

int to_device_number(DlpackDevice device) {
  const auto [kind, number] = device;
  if (kind == kDLCPU || kind == kDLCUDAHost) return kHost;
  if ((kind == kDLCUDA || kind == kDLCUDAManaged) && number >= 0) return number;
  cannot_exchange("The DLPack device (" + std::to_string(kind) + ", " + std::to_string(number) +
                  ") is neither the CPU nor a CUDA device.");
}

template <class Managed>
nb::object lend(const Tensor& tensor, DLDataTypeCode type_code, uint64_t flags) {
  struct Lender {
    Tensor tensor;
    Shape shape;
    Shape strides;
    Managed managed;
  };
  auto lender = std::make_unique<Lender>(Lender{tensor, tensor.shape(), dense_strides(tensor.shape()), {}});
  Managed& managed = lender->managed;
  managed.manager_ctx = lender.get();
  managed.deleter = [](Managed* ended) { delete static_cast<Lender*>(ended->manager_ctx); };
  if constexpr (kIsVersioned<Managed>) {
    managed.version = kVersion;
    managed.flags = flags;
  }
  managed.dl_tensor = {.data = lender->tensor.bytes(),
                       .device = device_of(tensor),
                       .ndim = static_cast<int32_t>(tensor.rank()),
                       .dtype = {.code = static_cast<uint8_t>(type_code),
                                 .bits = static_cast<uint8_t>(bit_width(tensor.dtype())),
                                 .lanes = 1},
                       .shape = lender->shape.data(),
                       .strides = lender->strides.data(),
                       .byte_offset = 0};
  nb::object capsule = checked(PyCapsule_New(&managed, kCapsuleName<Managed>, [](PyObject* dropped) {
    if (!PyCapsule_IsValid(dropped, kCapsuleName<Managed>)) return;
    const nb::error_scope pending_error;
    call_deleter<Managed>(PyCapsule_GetPointer(dropped, kCapsuleName<Managed>));
  }));
  std::ignore = lender.release();
  return capsule;
}

DType read_dtype(DLDataType given, uint64_t flags) {
  const auto* found = std::ranges::find_if(kTypeCodes, [&](TypeCode type) {
    return type.code == given.code && bit_width(type.dtype) == given.bits && given.lanes == 1;
  });
  if (found == kTypeCodes.end()) {
    cannot_exchange("ONNX has no element type for DLPack's code " + std::to_string(given.code) + " with " +
                    std::to_string(given.lanes) + " x " + std::to_string(given.bits) + " bits.");
  }
  if (given.bits < 8 && !(flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED))
    cannot_exchange("The " + to_string(found->dtype) + " tensor is packed, but each element needs a byte.");
  return found->dtype;
}

void check_dense(const Tensor& tensor, const int64_t* strides) {
  if (!strides || tensor.size() == 0) return;
  const Shape dense = dense_strides(tensor.shape());
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.shape()[axis] != 1 && strides[axis] != dense[axis])
      cannot_exchange("The tensor is not contiguous in row-major order; give a contiguous copy of it.");
  }
}

/// A capsule that is refused stays with its lender.
template <class Managed>
OrtValue take(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Managed>));
  uint64_t flags = 0;
  if constexpr (kIsVersioned<Managed>) {
    if (managed->version.major != kVersion.major)
      cannot_exchange("DLPack version " + std::to_string(managed->version.major) + " is not supported.");
    flags = managed->flags;
  }
  const DLTensor& given = managed->dl_tensor;
  Tensor tensor = foreign_tensor(read_dtype(given.dtype, flags), Shape(given.shape, given.shape + given.ndim),
                                 reinterpret_cast<uintptr_t>(given.data) + given.byte_offset, nullptr,
                                 to_device_number({given.device.device_type, given.device.device_id}));
  check_dense(tensor, given.strides);
  PyCapsule_SetName(capsule.ptr(), kTakenCapsuleName<Managed>);
  tensor.rebind(tensor.bytes(), keep_alive(nb::capsule(managed, call_deleter<Managed>)));
  return {.value = std::move(tensor), .is_writable = !(flags & DLPACK_FLAG_BITMASK_READ_ONLY)};
}

nb::object ask_for_capsule(nb::handle source) {
  const auto device = nb::cast<DlpackDevice>(source.attr("__dlpack_device__")());
  nb::dict arguments;
  // The lender puts the default stream behind its own work, and our streams follow that one.
  if (to_device_number(device) != kHost) arguments["stream"] = kDefaultStream;
  const nb::object method = source.attr("__dlpack__");
  try {
    return method(**arguments, nb::arg("max_version") = nb::make_tuple(kVersion.major, kVersion.minor));
  } catch (const nb::python_error& error) {
    // An older lender does not know the argument.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(**arguments);
}

}  // namespace

DlpackDevice dlpack_device(const OrtValue& value) {
  const DLDevice device = device_of(value.tensor());
  return {device.device_type, device.device_id};
}

nb::object to_dlpack(const OrtValue& value, std::optional<std::pair<int, int>> max_version,
                     std::optional<DlpackDevice> device, std::optional<bool> copy) {
  Tensor tensor = value.tensor();
  const auto* type = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype);
  if (type == kTypeCodes.end()) cannot_exchange("DLPack has no type for " + to_string(tensor.dtype()) + ".");
  uint64_t flags = bit_width(tensor.dtype()) < 8 ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0;
  const int target = device ? to_device_number(*device) : tensor.device();
  if (copy.value_or(target != tensor.device())) {
    tensor = without_gil([&] {
      Tensor copied = allocate_tensor(tensor.dtype(), tensor.shape(), target);
      copy_tensor(tensor, copied);
      return copied;
    });
    flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  } else if (target != tensor.device()) {
    cannot_exchange("The tensor cannot reach another device without a copy.");
  } else if (!value.is_writable) {
    flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  }
  if (max_version && std::cmp_greater_equal(max_version->first, kVersion.major))
    return lend<DLManagedTensorVersioned>(tensor, type->code, flags);
  if (flags & DLPACK_FLAG_BITMASK_READ_ONLY) cannot_exchange("A read-only tensor needs DLPack version 1.");
  if (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED)
    cannot_exchange("A tensor of " + to_string(tensor.dtype()) + " needs DLPack version 1.");
  return lend<DLManagedTensor>(tensor, type->code, flags);
}

OrtValue from_dlpack(nb::handle source) {
  const nb::object capsule = nb::hasattr(source, "__dlpack__") ? ask_for_capsule(source) : nb::borrow(source);
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName<DLManagedTensorVersioned>))
    return take<DLManagedTensorVersioned>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName<DLManagedTensor>)) return take<DLManagedTensor>(capsule);
  throw nb::type_error(
      ("expected an object with __dlpack__ or an unused DLPack capsule, not " + class_of(source)).c_str());
}

}  // namespace sardonyx::python
