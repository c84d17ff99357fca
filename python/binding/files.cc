#include "binding/files.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "binding/convert.h"
#include "binding/gil.h"
#include "sardonyx/tools/file_record.h"
#include "sardonyx/tools/staged_file.h"

namespace sardonyx::python {
namespace {

void write_bytes(StagedFile& file, nb::handle bytes) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(bytes.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&buffer, PyBuffer_Release);
  without_gil([&] { file.write({static_cast<const char*>(buffer.buf), static_cast<size_t>(buffer.len)}); });
}

void write_array(StagedFile& file, nb::handle array, const std::string& name) {
  ValueReader reader;
  const Value value = reader.read(array, {.name = file.path()});
  without_gil([&] { write_tensor(file, value.tensor(), name); });
}

void commit_files(const std::vector<StagedFile*>& files, const std::vector<nb::handle>& obsolete) {
  std::vector<std::string> paths(obsolete.size());
  std::ranges::transform(obsolete, paths.begin(), to_path);
  without_gil([&] { StagedFile::commit_together(files, paths); });
}

nb::object read_again(const FileRecord& record) {
  const nb::object bytes =
      checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(record.size())));
  const std::span content(PyBytes_AsString(bytes.ptr()), record.size());
  return without_gil([&] { return record.read(std::as_writable_bytes(content)); }) ? bytes : nb::none();
}

void bind_writing(nb::module_& module) {
  using Mode = StagedFile::Mode;
  nb::enum_<Mode>(module, "WriteMode")
      .value("WRITE_THROUGH", Mode::kWriteThrough)
      .value("REPLACE_NAME", Mode::kReplaceName)
      .value("CREATE", Mode::kCreate);
  nb::class_<StagedFile>(module, "StagedFile")
      .def("__init__",
           [](StagedFile* self, nb::handle path, Mode mode) { new (self) StagedFile(to_path(path), mode); })
      .def("write", write_bytes)
      .def("write_tensor", write_array)
      .def("seek", &StagedFile::seek)
      .def("finish", [](StagedFile& file) { without_gil([&] { file.finish(); }); })
      .def("take_provisional_name", &StagedFile::take_provisional_name)
      .def("discard", &StagedFile::discard);
  module.def("commit_files", commit_files);
}

void bind_recording(nb::module_& module) {
  nb::class_<FileRecord>(module, "FileRecord")
      .def("size", &FileRecord::size)
      .def("is_in_place",
           [](const FileRecord& record) { return without_gil([&] { return record.is_in_place(); }); })
      .def("read", read_again)
      .def("let_go", &FileRecord::let_go)
      .def("has_read_the_same", &FileRecord::has_read_the_same);
  nb::class_<FileRecorder>(module, "FileRecorder")
      .def(nb::init<>())
      .def("__enter__", &FileRecorder::start)
      .def("__exit__", [](FileRecorder& recorder, const nb::args&) { recorder.stop(); })
      .def("find",
           [](const FileRecorder& recorder, nb::handle path) { return recorder.find(to_path(path)); });
}

}  // namespace

void bind_files(nb::module_& module) {
  bind_writing(module);
  bind_recording(module);
}

}  // namespace sardonyx::python
