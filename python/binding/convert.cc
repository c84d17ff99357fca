#include "binding/convert.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "binding/gil.h"
#include "sardonyx/error.h"
#include "sardonyx/tools/other_engines.h"

namespace sardonyx::python {
namespace {

static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are passed to NumPy as they are");

constexpr size_t kDTypeCount = static_cast<size_t>(DType::kFloat6E3M2) + 1;
/// From here on the types are those of ml_dtypes.
constexpr DType kFirstMlDType = DType::kBFloat16;

/// Lets string tensors hold any bytes, and come back from Python as they were.
constexpr const char* kStringErrors = "surrogateescape";

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

/// A borrowed reference. ml_dtypes is imported only when one of its types is met.
PyArray_Descr* descriptor(DType dtype) {
  static std::array<PyArray_Descr*, kDTypeCount> descriptors{};
  PyArray_Descr*& cached = descriptors.at(static_cast<size_t>(dtype));
  if (!cached) {
    const std::string name = dtype == DType::kString ? "object" : to_string(dtype);
    const nb::object type = dtype >= kFirstMlDType
                                ? nb::getattr(nb::module_::import_("ml_dtypes"), name.c_str())
                                : nb::str(name.c_str());
    if (!PyArray_DescrConverter(type.ptr(), &cached)) throw nb::python_error();
  }
  return cached;
}

/// For the NumPy functions that steal a reference.
PyArray_Descr* new_descriptor(DType dtype) {
  PyArray_Descr* descr = descriptor(dtype);
  Py_INCREF(reinterpret_cast<PyObject*>(descr));
  return descr;
}

/// kUndefined for a type that ONNX lacks.
DType dtype_of(PyArray_Descr* descr) {
  constexpr bool kLongIsWide = sizeof(long) == sizeof(int64_t);  // NOLINT(google-runtime-int)
  switch (descr->type_num) {
    case NPY_BOOL: return DType::kBool;
    case NPY_BYTE: return DType::kInt8;
    case NPY_UBYTE: return DType::kUInt8;
    case NPY_SHORT: return DType::kInt16;
    case NPY_USHORT: return DType::kUInt16;
    case NPY_INT: return DType::kInt32;
    case NPY_UINT: return DType::kUInt32;
    case NPY_LONG: return kLongIsWide ? DType::kInt64 : DType::kInt32;
    case NPY_ULONG: return kLongIsWide ? DType::kUInt64 : DType::kUInt32;
    case NPY_LONGLONG: return DType::kInt64;
    case NPY_ULONGLONG: return DType::kUInt64;
    case NPY_HALF: return DType::kFloat16;
    case NPY_FLOAT: return DType::kFloat32;
    case NPY_DOUBLE: return DType::kFloat64;
    case NPY_CFLOAT: return DType::kComplex64;
    case NPY_CDOUBLE: return DType::kComplex128;
    case NPY_OBJECT:
    case NPY_STRING:
    case NPY_UNICODE:
    case NPY_VSTRING: return DType::kString;
    default: break;
  }
  for (auto number = static_cast<size_t>(kFirstMlDType); number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (descriptor(dtype)->typeobj == descr->typeobj) return dtype;
  }
  return DType::kUndefined;
}

DType onnx_dtype_of(PyArray_Descr* descr) {
  const DType dtype = dtype_of(descr);
  if (dtype == DType::kUndefined) {
    const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descr)));
    refuse(std::string("ONNX has no element type ") + name.c_str());
  }
  return dtype;
}

bool is_list(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

/// Whether the object has no element type of its own. Some NumPy scalars derive from Python's numbers.
bool is_untyped(nb::handle object) {
  return is_list(object) || (!PyArray_IsScalar(object.ptr(), Generic) &&
                             (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr())));
}

/// The value in the extension's OrtValue, or in the public class around it.
std::optional<Value> held_value(nb::handle object) {
  if (PyArray_Check(object.ptr()) || is_list(object)) return std::nullopt;
  const nb::object inner = nb::getattr(object, "_ortvalue", object);
  if (!nb::isinstance<OrtValue>(inner)) return std::nullopt;
  return nb::cast<const OrtValue&>(inner).value;
}

Shape shape_of(PyArrayObject* array) {
  return {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)};
}

/// An array of this type that is dense, aligned and in the machine's byte order: the same one if it is so.
nb::object dense_array(nb::handle object, DType dtype) {
  constexpr int kFlags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST;
  return checked(PyArray_FromAny(object.ptr(), new_descriptor(dtype), 0, 0, kFlags, nullptr));
}

std::string encode_string(nb::handle item, bool may_be_number) {
  if (PyBytes_Check(item.ptr())) {
    return {PyBytes_AsString(item.ptr()), static_cast<size_t>(PyBytes_Size(item.ptr()))};
  }
#ifndef Py_LIMITED_API
  if (PyUnicode_CheckExact(item.ptr()) && PyUnicode_IS_ASCII(item.ptr()))
    return std::string(view_text(item, "a string"));
#endif
  // Tables put numbers, and NaN or None for gaps, among their strings. ONNX Runtime reads those as their
  // text.
  const bool is_scalar = item.is_none() || PyArray_IsAnyScalar(item.ptr());
  if (!PyUnicode_Check(item.ptr()) && !(may_be_number && is_scalar))
    refuse("it holds an object of type " + class_of(item));
  return encode_string(checked(PyUnicode_AsEncodedString(nb::str(item).ptr(), "utf-8", kStringErrors)),
                       false);
}

Tensor read_strings(nb::handle object, bool are_expected) {
  const nb::object array = dense_array(object, DType::kString);
  Tensor tensor(DType::kString, shape_of(as_array(array)));
  auto* const* item = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (std::string& text : tensor.values<std::string>()) {
    text = encode_string(*item ? *item : Py_None, are_expected);
    ++item;
  }
  return tensor;
}

nb::object new_array(const Tensor& tensor, void* data) {
  return checked(PyArray_NewFromDescr(&PyArray_Type, new_descriptor(tensor.dtype()),
                                      static_cast<int>(tensor.rank()),
                                      reinterpret_cast<const npy_intp*>(tensor.shape().data()), nullptr, data,
                                      data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object strings_to_python(const Tensor& tensor) {
  nb::object array = new_array(tensor, nullptr);
  auto** item = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& text : tensor.values<std::string>()) {
    nb::object decoded = checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), kStringErrors));
    Py_DecRef(std::exchange(*item, decoded.release().ptr()));
    ++item;
  }
  return array;
}

nb::object tensor_to_python(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return strings_to_python(tensor);
  if (tensor.size() == 0) return new_array(tensor, nullptr);
  if (!tensor.owner()) return tensor_to_python(tensor.clone());
  using Owner = std::shared_ptr<void>;
  nb::object array = new_array(tensor, const_cast<std::byte*>(tensor.bytes()));
  nb::capsule owner(new Owner(tensor.owner()), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

nb::list to_list(const Tensor& tensor) {
  return nb::steal<nb::list>(checked(PyArray_ToList(as_array(tensor_to_python(tensor)))).release());
}

/// Makes dicts that have the same keys, as a classifier's have.
class MapMaker {
 public:
  explicit MapMaker(const Tensor& keys) : tensor_(keys), keys_(to_list(keys)) {
    for (const nb::handle key : keys_) blank_[key] = nb::none();
  }

  bool has_keys(const Tensor& keys) const {
    return keys.bytes() == tensor_.bytes() && keys.size() == tensor_.size();
  }

  nb::object operator()(const Tensor& values) const {
    // A copy has its final size at once.
    nb::object dict = checked(PyDict_Copy(blank_.ptr()));
    const auto set = [&](int64_t i, nb::handle item) {
      if (PyDict_SetItem(dict.ptr(), PyList_GetItem(keys_.ptr(), i), item.ptr()) != 0)
        throw nb::python_error();
    };
    if (values.dtype() == DType::kFloat32) {
      for (int64_t i = 0; i < values.size(); ++i)
        set(i, checked(PyFloat_FromDouble(values.data<float>()[i])));
      return dict;
    }
    const nb::list items = to_list(values);
    for (int64_t i = 0; i < values.size(); ++i) set(i, PyList_GetItem(items.ptr(), i));
    return dict;
  }

 private:
  const Tensor& tensor_;
  nb::list keys_;
  nb::dict blank_;
};

nb::object sequence_to_python(std::span<const Value> sequence) {
  nb::list items;
  std::optional<MapMaker> maker;
  for (const Value& item : sequence) {
    if (item.kind() != Value::Kind::kMap) {
      items.append(to_python(item));
      continue;
    }
    if (!maker || !maker->has_keys(item.map_keys())) maker.emplace(item.map_keys());
    items.append((*maker)(item.map_values()));
  }
  return items;
}

Value validated(Value value) {
  return value.is_tensor() ? Value(with_valid_bools(value.tensor())) : std::move(value);
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

std::string class_of(nb::handle object) { return nb::str(object.type().attr("__name__")).c_str(); }

nb::str to_text(std::string_view text) {
  return nb::steal<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")).release());
}

std::string to_path(nb::handle path) {
  PyObject* encoded = nullptr;
  if (!PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded))) throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

std::string_view view_text(nb::handle text, const char* role) {
  if (!PyUnicode_Check(text.ptr()))
    throw nb::type_error((std::string(role) + " must be a str, not " + class_of(text)).c_str());
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!data) throw nb::python_error();
  return {data, static_cast<size_t>(size)};
}

DType to_dtype(nb::handle element_type) {
  if (int64_t number = 0; PyIndex_Check(element_type.ptr()) && nb::try_cast(element_type, number)) {
    if (number < 1 || number >= static_cast<int64_t>(kDTypeCount))
      refuse("ONNX has no element type number " + std::to_string(number));
    return static_cast<DType>(number);
  }
  PyArray_Descr* descr = nullptr;
  if (!PyArray_DescrConverter(element_type.ptr(), &descr)) throw nb::python_error();
  const nb::object reference = nb::steal(reinterpret_cast<PyObject*>(descr));
  return onnx_dtype_of(descr);
}

nb::object to_python(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kNone: return nb::none();
    case Value::Kind::kTensor: return tensor_to_python(value.tensor());
    case Value::Kind::kMap: return MapMaker(value.map_keys())(value.map_values());
    case Value::Kind::kSequence: break;
  }
  return sequence_to_python(value.items());
}

Value ValueReader::read(nb::handle object, const Port& port) { return validated(read_feed(object, port)); }

Value ValueReader::read_feed(nb::handle object, const Port& port) {
  std::string problem;
  try {
    return read_value(object, port.type);
  } catch (const Error& error) {
    problem = error.what();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError) &&
        !error.matches(PyExc_OverflowError))
      throw;
    problem = nb::str(error.value()).c_str();
  }
  const bool is_typed = port.type.dtype != DType::kUndefined || port.type.content;
  const std::string expected = port.type.content ? to_string(port.type) : to_string(port.type.dtype);
  refuse("The " + class_of(object) + " given for '" + port.name + "' cannot be read as " +
         (is_typed ? expected : "a tensor") + ": " + problem);
}

OrtValue ValueReader::hold(nb::handle object) {
  ValueReader reader;
  Tensor tensor = reader.read_tensor(object, DType::kUndefined);
  if (tensor.dtype() == DType::kString) return {std::move(tensor)};
  const nb::object& array = reader.arrays_.back();
  tensor.rebind(tensor.bytes(), keep_alive(array));
  return {.value = std::move(tensor), .is_writable = PyArray_ISWRITEABLE(as_array(array)) != 0};
}

Value ValueReader::read_value(nb::handle object, const ValueType& type) {
  using Kind = ValueType::Kind;
  if (object.is_none()) return {};
  if (std::optional<Value> held = held_value(object)) return *std::move(held);
  if (type.kind == Kind::kOptional) return read_value(object, *type.content);
  if (type.kind == Kind::kSequence && is_list(object)) {
    std::vector<Value> items;
    for (const nb::handle item : object) {
      items.push_back(validated(read_value(item, *type.content)));
      if (items.back().is_tensor() && items.back().tensor().device() != kHost)
        refuse("the tensors of a sequence must be on the CPU");
    }
    return Value::sequence(std::move(items));
  }
  if (type.kind == Kind::kMap && PyDict_Check(object.ptr())) {
    Tensor keys = read_tensor(checked(PyDict_Keys(object.ptr())), type.dtype);
    return Value::map(std::move(keys),
                      read_tensor(checked(PyDict_Values(object.ptr())), type.content->dtype));
  }
  if (type.kind == Kind::kMap) refuse("a map must be a dict");
  if (type.kind == Kind::kSequence) refuse("a sequence must be a list");
  return read_tensor(object, type.dtype);
}

Tensor ValueReader::read_tensor(nb::handle object, DType expected) {
  nb::object array = nb::borrow(object);
  if (!PyArray_Check(object.ptr())) {
    array = expected != DType::kUndefined && is_untyped(object) ? dense_array(object, expected)
                                                                : checked(PyArray_FROM_O(object.ptr()));
  }
  const DType dtype = onnx_dtype_of(PyArray_DESCR(as_array(array)));
  if (dtype == DType::kString) return read_strings(array, expected == DType::kString);
  // The test includes the byte order.
  if (!PyArray_ISCARRAY_RO(as_array(array))) array = dense_array(array, dtype);
  arrays_.push_back(array);
  return {dtype, shape_of(as_array(array)), PyArray_DATA(as_array(array))};
}

nb::object from_path(const std::string& path) { return checked(PyUnicode_DecodeFSDefault(path.c_str())); }

ModelSource to_model_source(nb::handle model) {
  nb::bytes bytes;
  if (!nb::try_cast(model, bytes)) return to_path(model);
  return std::span(static_cast<const std::byte*>(bytes.data()), bytes.size());
}

std::map<std::string, Tensor> to_tensors(nb::handle arrays) {
  std::map<std::string, Tensor> tensors;
  for (const nb::handle name : arrays) {
    const nb::object array = arrays[name];
    tensors.emplace(view_text(name, "The name of an initializer"),
                    with_valid_bools(ValueReader::hold(array).tensor()));
  }
  return tensors;
}

}  // namespace sardonyx::python
