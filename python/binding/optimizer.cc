#include "binding/optimizer.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/describe.h"
#include "binding/gil.h"
#include "binding/loading.h"
#include "sardonyx/tools/optimizer.h"
#include "sardonyx/tools/staged_model.h"

namespace sardonyx::python {
namespace {

/// `options` has the fields of sardonyx.optimizer.Options.
OptimizedModel optimize_model(nb::handle model, nb::handle options, const std::vector<std::string>& passes,
                              std::optional<size_t> most_steps) {
  const auto flag = [&](const char* name) { return static_cast<bool>(nb::bool_(options.attr(name))); };
  const OptimizerOptions settings{
      .initializers = to_tensors(options.attr("initializers")),
      .inline_functions = flag("inline_functions"),
      .freeze_initializers = flag("freeze_initializers"),
      .dimensions = nb::cast<std::map<std::string, int64_t>>(options.attr("dimensions")),
      .input_shapes = nb::cast<std::map<std::string, Shape>>(options.attr("input_shapes")),
      .passes = passes,
      .fixed_point = flag("fixed_point"),
      .max_growth = nb::cast<std::optional<int64_t>>(options.attr("max_growth")),
      .to_float16 = flag("fp16"),
      .infer_shapes = flag("infer_shapes"),
      .most_steps = most_steps};
  const ModelSource source = to_model_source(model);
  return without_gil([&] { return OptimizedModel(source, settings); });
}

nb::object to_bytes(const OptimizedModel& model) {
  nb::object bytes =
      checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(model.report().bytes_after)));
  model.copy_to(PyBytes_AsString(bytes.ptr()));
  return bytes;
}

/// The model with the tensors that a session was given inside. `source` is as for to_external_data().
nb::object self_contained_model(nb::handle model, nb::handle source) {
  const OptimizerOptions settings{
      .external_data = to_external_data(source),
      .initializers = to_tensors(source.attr("initializers")),
      .denotations = nb::cast<std::map<std::string, int64_t>>(source.attr("denotations")),
      .keeps_inputs = true};
  const ModelSource given = to_model_source(model);
  return to_bytes(without_gil([&] { return OptimizedModel(given, settings); }));
}

void bind_staged_model(nb::module_& module) {
  nb::class_<StagedModel>(module, "StagedModel")
      .def("__init__", [](StagedModel* self, nb::handle path,
                          bool external_data) { new (self) StagedModel(to_path(path), external_data); })
      .def("write", [](StagedModel& staged,
                       const OptimizedModel& model) { without_gil([&] { staged.write(model); }); })
      .def("readable_path", [](StagedModel& staged) { return from_path(staged.readable_path()); })
      .def("data_file", [](const StagedModel& staged) { return from_path(staged.data_path()); })
      .def("commit", [](StagedModel& staged) { without_gil([&] { staged.commit(); }); })
      .def("discard", &StagedModel::discard);
}

}  // namespace

void bind_optimizer(nb::module_& module) {
  nb::class_<OptimizedModel>(module, "OptimizedModel")
      .def("report", [](const OptimizedModel& model) { return describe(model.report()); })
      .def("to_bytes", to_bytes);
  bind_staged_model(module);
  module.def("optimize_model", optimize_model, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("self_contained_model", self_contained_model);
  module.def("optimizer_passes", [] { return describe_each(optimizer_passes()); });
  module.def("check_model", [](nb::handle path) {
    const std::string file = to_path(path);
    return describe(without_gil([&] { return check_model(file); }));
  });
  module.def("stored_graph_text", [](nb::handle path) {
    const std::string file = to_path(path);
    return describe_each(without_gil([&] { return stored_graph_text(file); }));
  });
}

}  // namespace sardonyx::python
