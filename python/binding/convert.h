#pragma once

#include <nanobind/nanobind.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "binding/ort_value.h"
#include "sardonyx/model_info.h"
#include "sardonyx/model_source.h"
#include "sardonyx/value.h"

// Conversion between Python objects and values. Everything here needs the GIL.
namespace sardonyx::python {

namespace nb = nanobind;

/// Call once, before anything else here.
void import_numpy();

/// Takes a new reference from a function that returns null on failure.
nb::object checked(PyObject* object);

/// The name of an object's class, for messages.
std::string class_of(nb::handle object);
/// Names and messages come from files, so bytes that are not UTF-8 are shown as escapes.
nb::str to_text(std::string_view text);
/// Valid for as long as the object. `role` says what it is in the TypeError for anything but a str.
std::string_view view_text(nb::handle text, const char* role);
/// Paths need not be UTF-8, so they cross in the file system's encoding.
std::string to_path(nb::handle path);
nb::object from_path(const std::string& path);

/// From bytes, whose memory it borrows, or from a path.
ModelSource to_model_source(nb::handle model);

/// From ONNX's number for a type, or from anything that numpy.dtype takes.
DType to_dtype(nb::handle element_type);

/// Arrays take over the memory of tensors, which must be on the host.
nb::object to_python(const Value& value);

/// Makes values that borrow the memory of arrays, and keeps those arrays alive.
class ValueReader {
 public:
  /// Lists and Python numbers are cast to the type of `port`; arrays never are.
  Value read(nb::handle object, const Port& port);
  /// The same, but a tensor's bools may be any bytes, since a session sees to those.
  Value read_feed(nb::handle object, const Port& port);
  /// A tensor that needs no reader to stay alive.
  static OrtValue hold(nb::handle object);

 private:
  Value read_value(nb::handle object, const ValueType& type);
  Tensor read_tensor(nb::handle object, DType expected);

  std::vector<nb::object> arrays_;
};

/// From a mapping of names to arrays, whose memory the tensors share and keep alive.
std::map<std::string, Tensor> to_tensors(nb::handle arrays);

}  // namespace sardonyx::python
