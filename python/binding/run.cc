#include "binding/run.h"

#include <set>
#include <string>
#include <vector>

#include "binding/convert.h"
#include "binding/gil.h"
#include "sardonyx/background.h"
#include "sardonyx/tools/other_engines.h"

namespace sardonyx::python {
namespace {

OutputBinding read_binding(nb::handle binding) {
  if (!nb::isinstance<OrtValue>(binding)) return {.device = nb::cast<int>(binding)};
  return {.memory = nb::cast<const OrtValue&>(binding).writable_tensor()};
}

/// An input that the model never reads may be None, but as in ONNX Runtime the feed must still name it.
void require_names(const std::vector<Port>& inputs, const std::vector<Value>& values,
                   const std::set<size_t>& named_none) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (values[i].is_none() && inputs[i].type.kind != ValueType::Kind::kOptional && !named_none.contains(i))
      missing.push_back(inputs[i].name);
  }
  if (!missing.empty()) refuse_missing_inputs(missing);
}

}  // namespace

RunOptions read_options(nb::handle run_options) {
  RunControl* control = nullptr;
  if (!run_options.is_none() && !nb::try_cast(run_options, control))
    throw nb::type_error(("run_options must be RunOptions, not " + class_of(run_options)).c_str());
  if (!control) return {.poll = handle_signals};
  return {.terminate = &control->terminate, .poll = handle_signals, .config = control->config};
}

std::vector<Value> read_feeds(const Session& session, nb::handle feeds, ValueReader& reader) {
  nb::object dict = nb::borrow(feeds);
  if (!PyDict_Check(feeds.ptr())) {
    if (!nb::hasattr(feeds, "keys")) throw nb::type_error("the feed must map input names to values");
    dict = nb::dict();
    dict.attr("update")(feeds);
  }
  const std::vector<Port>& inputs = session.inputs();
  std::vector<Value> values(inputs.size());
  std::set<size_t> named_none;
  for (const auto [name, given] : nb::borrow<nb::dict>(dict)) {
    const size_t index = session.input_index(view_text(name, "an input name"));
    if (index >= values.size()) values.resize(index + 1);
    const Port& port =
        index < inputs.size() ? inputs[index] : session.overridable_initializers()[index - inputs.size()];
    values[index] = reader.read_feed(nb::borrow(given), port);
    if (values[index].is_none()) named_none.insert(index);
  }
  require_names(inputs, values, named_none);
  return values;
}

std::vector<size_t> read_output_names(const Session& session, nb::handle output_names) {
  std::vector<size_t> wanted;
  if (PyUnicode_Check(output_names.ptr())) throw nb::type_error("the output names must be a list, or None");
  if (!output_names.is_none()) {
    for (const nb::handle name : output_names)
      wanted.push_back(session.output_index(view_text(name, "an output name")));
  }
  return wanted;
}

nb::list run(const Session& session, nb::handle output_names, nb::handle feeds, nb::handle run_options) {
  const RunOptions options = read_options(run_options);
  const std::vector<size_t> wanted = read_output_names(session, output_names);
  ValueReader reader;
  const std::vector<Value> inputs = read_feeds(session, feeds, reader);

  const std::vector<Value> outputs = without_gil([&] { return session.run_by_index(inputs, options); });

  nb::list results;
  for (size_t i = 0; i < (wanted.empty() ? outputs.size() : wanted.size()); ++i)
    results.append(to_python(outputs[wanted.empty() ? i : wanted[i]]));
  return results;
}

nb::list run_bound(const Session& session, nb::handle feeds, const nb::dict& bindings,
                   nb::handle run_options) {
  RunOptions options = read_options(run_options);
  ValueReader reader;
  const std::vector<Value> inputs = read_feeds(session, feeds, reader);
  std::vector<OutputBinding> places(session.outputs().size());
  std::vector<size_t> wanted;
  for (const auto [name, binding] : bindings) {
    wanted.push_back(session.output_index(view_text(name, "an output name")));
    places[wanted.back()] = read_binding(binding);
  }
  options.outputs = places;

  const std::vector<Value> outputs = without_gil([&] { return session.run_by_index(inputs, options); });

  nb::list results;
  for (const size_t index : wanted) {
    OrtValue result{outputs[index]};
    if (!result.value.is_tensor())
      result.declared_type = std::make_shared<ValueType>(session.outputs()[index].type);
    results.append(std::move(result));
  }
  return results;
}

void bind_background(nb::module_& module) {
  module.def("run_in_background", [](nb::handle owner, nb::object job) {
    run_in_background(owner.ptr(), [job = keep_alive(std::move(job))] { call_with_gil(job); });
  });
  module.def("wait_for_background_jobs",
             [] { without_gil([] { wait_for_background_jobs(handle_signals); }); });
}

}  // namespace sardonyx::python
