#include "binding/models.h"

#include <nanobind/stl/vector.h>

#include "binding/convert.h"
#include "binding/gil.h"
#include "binding/run.h"
#include "sardonyx/error.h"
#include "sardonyx/tools/other_engines.h"

namespace sardonyx::python {
namespace {

nb::bytes convert_model(nb::handle model, nb::handle precision) {
  const DType dtype = to_dtype(precision);
  std::string converted;
  if (nb::bytes bytes; nb::try_cast(model, bytes)) {
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    converted = without_gil([&] { return convert_model_bytes(content, dtype); });
  } else {
    const std::string path = to_path(model);
    converted = without_gil([&] { return convert_model_file(path, dtype); });
  }
  return nb::bytes(converted.data(), converted.size());
}

/// Raises what a run would raise before its first step. Returns the feeds as arrays, by name, and the indices
/// of the outputs that are named.
nb::tuple check_run(const Session& session, nb::handle output_names, nb::handle feeds,
                    nb::handle run_options) {
  const RunOptions options = read_options(run_options);
  // The arrays that are returned share the memory that it keeps alive.
  const auto reader = std::make_shared<ValueReader>();
  std::vector<Value> values = read_feeds(session, feeds, *reader);
  const std::vector<size_t> wanted = read_output_names(session, output_names);
  values = checked_feeds(session, std::move(values));
  if (options.terminate && *options.terminate)
    throw Error(ErrorCode::kFail, "The run was stopped because its terminate flag is set");

  nb::dict arrays;
  for (const auto* ports : {&session.inputs(), &session.overridable_initializers()}) {
    for (const Port& port : *ports) {
      const size_t index = session.input_index(port.name);
      if (index >= values.size() || !values[index].is_tensor()) continue;
      Tensor tensor = without_gil([&] { return to_device(values[index].tensor(), kHost); });
      if (!tensor.owner()) tensor.rebind(tensor.bytes(), reader);
      arrays[to_text(port.name)] = to_python(tensor);
    }
  }
  return nb::make_tuple(arrays, wanted);
}

}  // namespace

void bind_models(nb::module_& module) {
  module.def("convert_model", convert_model);
  module.def("check_run", check_run, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace sardonyx::python
