#include "binding/values.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/convert.h"
#include "binding/dlpack.h"
#include "binding/gil.h"
#include "sardonyx/device.h"

namespace sardonyx::python {
namespace {

uintptr_t address_of(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.bytes()); }

/// Other libraries pack these types, so their memory would be misread, and overrun.
void refuse_packed(DType dtype) {
  if (bit_width(dtype) < 8)
    refuse("Plain memory cannot be read as " + to_string(dtype) +
           "; use an array of that type of ml_dtypes.");
}

OrtValue from_pointer(uintptr_t address, nb::handle element_type, const Shape& shape, int device) {
  const DType dtype = to_dtype(element_type);
  refuse_packed(dtype);
  // The caller keeps the memory alive. Having an owner lets an array share it.
  return {foreign_tensor(dtype, shape, address, keep_alive(nb::none()), device)};
}

OrtValue allocate(nb::handle element_type, const Shape& shape, int device) {
  const DType dtype = to_dtype(element_type);
  check_lengths(shape);
  return {without_gil([&] { return allocate_tensor(dtype, shape, device); })};
}

OrtValue reinterpreted(const OrtValue& self, nb::handle element_type) {
  const Tensor& tensor = self.tensor();
  const DType dtype = to_dtype(element_type);
  if (dtype == tensor.dtype()) return self;
  refuse_packed(dtype);
  if (tensor.dtype() == DType::kString || element_size(dtype) != element_size(tensor.dtype())) {
    refuse("Elements of " + to_string(tensor.dtype()) + " cannot be read as " + to_string(dtype) +
           ", which has another size.");
  }
  return {.value = foreign_tensor(dtype, tensor.shape(), address_of(tensor), tensor.owner(), tensor.device()),
          .is_writable = self.is_writable};
}

int device_of(const OrtValue& self) { return self.value.is_tensor() ? self.tensor().device() : kHost; }

OrtValue moved(const OrtValue& self, int device) {
  if (device == device_of(self)) return self;
  return {without_gil([&] { return to_device(self.tensor(), device); })};
}

nb::object to_numpy(const OrtValue& self) {
  const OrtValue on_host = moved(self, kHost);
  nb::object result = to_python(on_host.value);
  if (!on_host.is_writable) result.attr("setflags")(false);
  return result;
}

void copy_from(const OrtValue& self, const OrtValue& other) {
  Tensor to = self.writable_tensor();
  const Tensor& from = other.tensor();
  if (from.dtype() != to.dtype() || from.size() != to.size()) {
    const auto text = [](const Tensor& tensor) {
      return std::to_string(tensor.size()) + " elements of " + to_string(tensor.dtype());
    };
    refuse("The OrtValue holds " + text(to) + ", but was given " + text(from) + ".");
  }
  without_gil([&] { copy_tensor(from.reshaped(to.shape()), to); });
}

std::string type_text(const OrtValue& self) {
  return to_string(self.declared_type ? *self.declared_type : ValueType{.dtype = self.tensor().dtype()});
}

int element_type_of(const OrtValue& self) {
  const ValueType* type = self.declared_type.get();
  while (type && type->content) type = type->content.get();
  return static_cast<int>(type ? type->dtype : self.tensor().dtype());
}

const char* kind_text(const OrtValue& self) {
  switch (self.value.kind()) {
    case Value::Kind::kTensor: return "tensor";
    case Value::Kind::kSequence: return "sequence";
    case Value::Kind::kMap: return "map";
    case Value::Kind::kNone: break;
  }
  return "none";
}

}  // namespace

void bind_values(nb::module_& module) {
  nb::class_<OrtValue>(module, "OrtValue")
      .def(nb::init<>())
      .def_static("from_python", ValueReader::hold)
      .def_static("from_pointer", from_pointer)
      .def_static("from_dlpack", from_dlpack, nb::arg().none())
      .def_static("allocate", allocate)
      .def_prop_ro("kind", kind_text)
      .def_prop_ro("type", type_text)
      .def_prop_ro("device", device_of)
      .def_ro("is_writable", &OrtValue::is_writable)
      .def_prop_ro("element_type", element_type_of)
      .def_prop_ro("dtype", [](const OrtValue& self) { return to_string(self.tensor().dtype()); })
      .def_prop_ro("shape", [](const OrtValue& self) { return self.tensor().shape(); })
      .def_prop_ro("byte_size", [](const OrtValue& self) { return self.tensor().byte_size(); })
      .def_prop_ro("pointer", [](const OrtValue& self) { return address_of(self.tensor()); })
      .def("reinterpreted", reinterpreted)
      .def("to_device", moved)
      .def("numpy", to_numpy)
      .def("copy_from", copy_from)
      .def("__dlpack_device__", dlpack_device)
      // Every call of ours has finished its work when it returns, so no stream has anything to wait for.
      .def(
          "__dlpack__",
          [](const OrtValue& self, nb::handle /*stream*/, std::optional<std::pair<int, int>> max_version,
             std::optional<DlpackDevice> device,
             std::optional<bool> copy) { return to_dlpack(self, max_version, device, copy); },
          nb::kw_only(), nb::arg("stream") = nb::none(), nb::arg("max_version") = nb::none(),
          nb::arg("dl_device") = nb::none(), nb::arg("copy") = nb::none());

  module.def("synchronize_device", [](int device) { without_gil([&] { synchronize_device(device); }); });
}

}  // namespace sardonyx::python
