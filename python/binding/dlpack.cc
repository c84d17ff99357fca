#include "binding/dlpack.h"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <type_traits>

#include "binding/convert.h"
#include "binding/gil.h"
#include "sardonyx/device.h"

namespace sardonyx::python {
namespace {

// The numbers and layouts of DLPack 1.1.

constexpr int kMajorVersion = 1, kMinorVersion = 1;
constexpr int kCpu = 1, kCuda = 2, kCudaPinned = 3, kCudaManaged = 13;
constexpr int kDefaultStream = 1;
constexpr uint64_t kReadOnly = 1, kCopied = 2, kPadded = 4;

struct TypeCode {
  DType dtype;
  uint8_t code;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {DType::kInt2, 0},
    {DType::kInt4, 0},
    {DType::kInt8, 0},
    {DType::kInt16, 0},
    {DType::kInt32, 0},
    {DType::kInt64, 0},
    {DType::kUInt2, 1},
    {DType::kUInt4, 1},
    {DType::kUInt8, 1},
    {DType::kUInt16, 1},
    {DType::kUInt32, 1},
    {DType::kUInt64, 1},
    {DType::kFloat16, 2},
    {DType::kFloat32, 2},
    {DType::kFloat64, 2},
    {DType::kBFloat16, 4},
    {DType::kComplex64, 5},
    {DType::kComplex128, 5},
    {DType::kBool, 6},
    {DType::kFloat8E4M3FN, 10},
    {DType::kFloat8E4M3FNUZ, 11},
    {DType::kFloat8E5M2, 12},
    {DType::kFloat8E5M2FNUZ, 13},
    {DType::kFloat8E8M0, 14},
    {DType::kFloat6E2M3, 15},
    {DType::kFloat6E3M2, 16},
    {DType::kFloat4E2M1, 17},
});

struct Description {
  void* data;
  int32_t device_kind;
  int32_t device_number;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  /// In elements. Null means dense and row-major.
  const int64_t* strides;
  uint64_t byte_offset;
};

/// What a capsule holds. Whoever takes it renames the capsule, and calls `release` in the end.
struct Loan {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kTakenName = "used_dltensor_versioned";

  uint32_t major_version = kMajorVersion;
  uint32_t minor_version = kMinorVersion;
  void* lender = nullptr;
  void (*release)(Loan*) = nullptr;
  uint64_t flags = 0;
  Description tensor{};
};

/// The form before version 1.
struct OldLoan {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kTakenName = "used_dltensor";

  Description tensor{};
  void* lender = nullptr;
  void (*release)(OldLoan*) = nullptr;
};

template <class AnyLoan>
void end_loan(void* pointer) noexcept {
  auto* loan = static_cast<AnyLoan*>(pointer);
  if (loan->release) loan->release(loan);
}

/// The protocol's error for a tensor that cannot be exchanged.
[[noreturn]] void cannot_exchange(const std::string& problem) { throw nb::buffer_error(problem.c_str()); }

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

DlpackDevice place_of(const Tensor& tensor) {
  return tensor.device() == kHost ? DlpackDevice(kCpu, 0) : DlpackDevice(kCuda, tensor.device());
}

int to_device_number(DlpackDevice device) {
  const auto [kind, number] = device;
  if (kind == kCpu || kind == kCudaPinned) return kHost;
  if ((kind == kCuda || kind == kCudaManaged) && number >= 0) return number;
  cannot_exchange("The DLPack device (" + std::to_string(kind) + ", " + std::to_string(number) +
                  ") is neither the CPU nor a CUDA device.");
}

template <class AnyLoan>
nb::object lend(const Tensor& tensor, uint8_t type_code, uint64_t flags) {
  struct Lender {
    Tensor tensor;
    Shape strides;
    AnyLoan loan;
  };
  auto lender = std::make_unique<Lender>(Lender{tensor, dense_strides(tensor.shape()), {}});
  AnyLoan& loan = lender->loan;
  loan.lender = lender.get();
  loan.release = [](AnyLoan* ended) { delete static_cast<Lender*>(ended->lender); };
  if constexpr (std::is_same_v<AnyLoan, Loan>) loan.flags = flags;
  loan.tensor = {.data = lender->tensor.bytes(),
                 .device_kind = place_of(tensor).first,
                 .device_number = place_of(tensor).second,
                 .rank = static_cast<int32_t>(tensor.rank()),
                 .type_code = type_code,
                 .bits = static_cast<uint8_t>(bit_width(tensor.dtype())),
                 .lanes = 1,
                 .shape = lender->tensor.shape().data(),
                 .strides = lender->strides.data(),
                 .byte_offset = 0};
  nb::object capsule = checked(PyCapsule_New(&loan, AnyLoan::kName, [](PyObject* dropped) {
    if (!PyCapsule_IsValid(dropped, AnyLoan::kName)) return;
    const nb::error_scope pending_error;
    end_loan<AnyLoan>(PyCapsule_GetPointer(dropped, AnyLoan::kName));
  }));
  std::ignore = lender.release();
  return capsule;
}

DType read_dtype(const Description& tensor, uint64_t flags) {
  const auto* found = std::ranges::find_if(kTypeCodes, [&](TypeCode type) {
    return type.code == tensor.type_code && bit_width(type.dtype) == tensor.bits && tensor.lanes == 1;
  });
  if (found == kTypeCodes.end()) {
    cannot_exchange("ONNX has no element type for DLPack's code " + std::to_string(tensor.type_code) +
                    " with " + std::to_string(tensor.lanes) + " x " + std::to_string(tensor.bits) + " bits.");
  }
  if (tensor.bits < 8 && !(flags & kPadded))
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
template <class AnyLoan>
OrtValue take(nb::handle capsule) {
  auto* loan = static_cast<AnyLoan*>(PyCapsule_GetPointer(capsule.ptr(), AnyLoan::kName));
  uint64_t flags = 0;
  if constexpr (std::is_same_v<AnyLoan, Loan>) {
    if (loan->major_version != kMajorVersion)
      cannot_exchange("DLPack version " + std::to_string(loan->major_version) + " is not supported.");
    flags = loan->flags;
  }
  const Description& given = loan->tensor;
  Tensor tensor = foreign_tensor(read_dtype(given, flags), Shape(given.shape, given.shape + given.rank),
                                 reinterpret_cast<uintptr_t>(given.data) + given.byte_offset, nullptr,
                                 to_device_number({given.device_kind, given.device_number}));
  check_dense(tensor, given.strides);
  PyCapsule_SetName(capsule.ptr(), AnyLoan::kTakenName);
  tensor.rebind(tensor.bytes(), keep_alive(nb::capsule(loan, end_loan<AnyLoan>)));
  return {.value = std::move(tensor), .is_writable = !(flags & kReadOnly)};
}

nb::object ask_for_capsule(nb::handle source) {
  const auto device = nb::cast<DlpackDevice>(source.attr("__dlpack_device__")());
  nb::dict arguments;
  // The lender puts the default stream behind its own work, and our streams follow that one.
  if (to_device_number(device) != kHost) arguments["stream"] = kDefaultStream;
  const nb::object method = source.attr("__dlpack__");
  try {
    return method(**arguments, nb::arg("max_version") = nb::make_tuple(kMajorVersion, kMinorVersion));
  } catch (const nb::python_error& error) {
    // An older lender does not know the argument.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(**arguments);
}

}  // namespace

DlpackDevice dlpack_device(const OrtValue& value) { return place_of(value.tensor()); }

nb::object to_dlpack(const OrtValue& value, std::optional<std::pair<int, int>> max_version,
                     std::optional<DlpackDevice> device, std::optional<bool> copy) {
  Tensor tensor = value.tensor();
  const auto* type = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype);
  if (type == kTypeCodes.end()) cannot_exchange("DLPack has no type for " + to_string(tensor.dtype()) + ".");
  uint64_t flags = bit_width(tensor.dtype()) < 8 ? kPadded : 0;
  const int target = device ? to_device_number(*device) : tensor.device();
  if (copy.value_or(target != tensor.device())) {
    tensor = without_gil([&] {
      Tensor copied = allocate_tensor(tensor.dtype(), tensor.shape(), target);
      copy_tensor(tensor, copied);
      return copied;
    });
    flags |= kCopied;
  } else if (target != tensor.device()) {
    cannot_exchange("The tensor cannot reach another device without a copy.");
  } else if (!value.is_writable) {
    flags |= kReadOnly;
  }
  if (max_version && max_version->first >= kMajorVersion) return lend<Loan>(tensor, type->code, flags);
  if (flags & kReadOnly) cannot_exchange("A read-only tensor needs DLPack version 1.");
  if (flags & kPadded)
    cannot_exchange("A tensor of " + to_string(tensor.dtype()) + " needs DLPack version 1.");
  return lend<OldLoan>(tensor, type->code, flags);
}

OrtValue from_dlpack(nb::handle source) {
  const nb::object capsule = nb::hasattr(source, "__dlpack__") ? ask_for_capsule(source) : nb::borrow(source);
  if (PyCapsule_IsValid(capsule.ptr(), Loan::kName)) return take<Loan>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), OldLoan::kName)) return take<OldLoan>(capsule);
  throw nb::type_error(
      ("expected an object with __dlpack__ or an unused DLPack capsule, not " + class_of(source)).c_str());
}

}  // namespace sardonyx::python
