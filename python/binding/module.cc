#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <exception>

#include "binding/convert.h"
#include "binding/describe.h"
#include "binding/files.h"
#include "binding/gil.h"
#include "binding/gpu.h"
#include "binding/loading.h"
#include "binding/models.h"
#include "binding/observe.h"
#include "binding/optimizer.h"
#include "binding/quantizer.h"
#include "binding/run.h"
#include "binding/tuning.h"
#include "binding/values.h"
#include "sardonyx/sardonyx.h"
#include "sardonyx/tools/inspect.h"
#include "sardonyx/tools/processor.h"

namespace sardonyx::python {
namespace {

void translate_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object make_error = nb::module_::import_("sardonyx._errors").attr("make_error");
    const nb::object raised = make_error(static_cast<int>(error.code()), to_text(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

Tensor decode_image(std::span<const uint8_t> file, int channels) {
  const nb::gil_scoped_acquire gil;
  try {
    const nb::object decoded = nb::module_::import_("sardonyx._images")
                                   .attr("decode")(nb::bytes(file.data(), file.size()), channels);
    const auto pixels = nb::cast<nb::bytes>(decoded[2]);
    Tensor image(DType::kUInt8, {nb::cast<int64_t>(decoded[0]), nb::cast<int64_t>(decoded[1]), channels});
    std::copy_n(static_cast<const std::byte*>(pixels.data()), image.byte_size(), image.bytes());
    return image;
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw Error(ErrorCode::kRuntime, nb::str(error.value()).c_str());
  }
}

void bind_session(nb::module_& module) {
  nb::class_<RunControl>(module, "RunControl")
      .def(nb::init<>())
      .def_prop_rw(
          "terminate", [](const RunControl& control) { return control.terminate.load(); },
          [](RunControl& control, nb::handle terminate) {
            control.terminate = static_cast<bool>(nb::bool_(terminate));
          })
      .def("_set_entry", [](RunControl& control, const std::string& key, const std::string& value) {
        control.config[key] = value;
      });

  nb::class_<Session>(module, "Session")
      .def("run", run, nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("run_bound", run_bound, nb::arg().none(), nb::arg(), nb::arg().none())
      .def("release_memory", [](const Session& session) { without_gil([&] { session.release_memory(); }); })
      .def("external_files",
           [](const Session& session) {
             nb::list names;
             for (const std::string& name : session.external_files())
               names.append(nb::bytes(name.data(), name.size()));
             return names;
           })
      .def("set_profiler", &Session::set_profiler, nb::arg().none())
      .def("watch_values", watch)
      .def("node_places", [](const Session& session) { return describe_each(node_places(session)); })
      .def("declined_rewrites",
           [](const Session& session) { return describe_each(declined_rewrites(session)); })
      .def("graph_text", [](const Session& session) { return describe_each(running_graph_text(session)); })
      .def("inputs", [](const Session& session) { return describe_each(session.inputs()); })
      .def("outputs", [](const Session& session) { return describe_each(session.outputs()); })
      .def("overridable_initializers",
           [](const Session& session) { return describe_each(session.overridable_initializers()); })
      .def("metadata", [](const Session& session) { return describe(session.metadata()); })
      .def("providers", [](const Session& session) { return describe(session.providers()); })
      .def("warnings", [](const Session& session) { return describe_each(session.warnings()); });
}

void bind_functions(nb::module_& module) {
  module.def("set_seed", set_seed);
  module.def("all_providers", all_providers);
  module.def("available_providers", available_providers);

  module.def("load_named_tensor", [](nb::handle path) {
    std::string name;
    const std::string file = to_path(path);
    const Tensor tensor = without_gil([&] { return load_tensor(file, &name); });
    return nb::make_tuple(to_text(name), to_python(tensor));
  });
  module.def("save_tensor", [](nb::handle path, nb::handle array, const std::string& name) {
    ValueReader reader;
    const std::string file = to_path(path);
    const Value value = reader.read(array, {.name = file});
    without_gil([&] { save_tensor(file, value.tensor(), name); });
  });

  module.def("summarize_model", [](nb::handle path) {
    const std::string file = to_path(path);
    return describe(without_gil([&] { return summarize_model(file); }));
  });
  module.def("summarize_cpu", [] { return describe(summarize_cpu()); });
  module.def("registered_operators", registered_operators);
}

}  // namespace
}  // namespace sardonyx::python

NB_MODULE(_core, module) {
  namespace python = sardonyx::python;
  // Sessions in globals and daemon threads rightly outlive the module.
  nanobind::set_leak_warnings(false);
  python::import_numpy();
  nanobind::register_exception_translator(python::translate_error);
  module.attr("VERSION") = SARDONYX_VERSION;
  module.attr("COMPILER") = SARDONYX_COMPILER;
  python::bind_values(module);
  python::bind_profiler(module);
  python::bind_stored_graph(module);
  python::bind_session(module);
  sardonyx::set_image_decoder(python::decode_image);
  python::bind_functions(module);
  python::bind_loading(module);
  python::bind_background(module);
  python::bind_files(module);
  python::bind_models(module);
  python::bind_optimizer(module);
  python::bind_quantizer(module);
  python::bind_tuning(module);
  python::bind_gpu(module);
}
