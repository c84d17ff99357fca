#include "binding/observe.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/describe.h"
#include "binding/gil.h"
#include "binding/run.h"
#include "sardonyx/tools/attention_caches.h"
#include "sardonyx/tools/inner_values.h"
#include "sardonyx/tools/processor.h"

namespace sardonyx::python {

void bind_profiler(nb::module_& module) {
  nb::class_<Profiler>(module, "Profiler")
      .def("__init__",
           [](Profiler* self, nb::handle counters_file, size_t most_events) {
             const ProfilerOptions options{.counters_file = to_path(counters_file),
                                           .most_events = most_events};
             new (self) Profiler(without_gil([&] { return Profiler(options); }));
           })
      .def("start_time", &Profiler::start_time)
      .def("counter_labels",
           [](const Profiler& profiler) { return describe_each(profiler.counter_labels()); })
      .def("take", [](const Profiler& profiler) { return describe(profiler.take()); })
      .def("take_warnings", [](const Profiler& profiler) { return describe_each(profiler.take_warnings()); });
  module.attr("MOST_EVENTS") = ProfilerOptions().most_events;
  nb::class_<Trace>(module, "Trace")
      .def("__init__", [](Trace* self, const Profiler& profiler,
                          nb::handle prefix) { new (self) Trace(profiler, to_path(prefix)); })
      .def("profiler", [](const Trace& trace) { return trace.profiler(); })
      .def("note_loading", &Trace::note_loading)
      .def("write", [](const Trace& trace) { return from_path(without_gil([&] { return trace.write(); })); });
  module.def("measure_cpu_limits", [](int threads) {
    const CpuLimits limits = without_gil([&] { return measure_cpu_limits(threads); });
    return std::pair(limits.flops, limits.bytes_per_second);
  });
}

void bind_stored_graph(nb::module_& module) {
  module.def("find_attention_caches", [](nb::handle model) {
    const ModelSource source = to_model_source(model);
    nb::list caches;
    for (const AttentionCache& cache : without_gil([&] { return find_attention_caches(source); })) {
      nb::dict entry;
      entry["input"] = to_text(cache.input);
      entry["features"] = cache.features;
      entry["window"] = cache.window;
      caches.append(entry);
    }
    return caches;
  });
  module.def("read_stored_graph", [](nb::handle path) {
    const std::string file = to_path(path);
    const StoredGraph graph = without_gil([&] { return read_stored_graph(file); });
    nb::list nodes;
    for (const StoredNode& node : graph.nodes) {
      nb::dict entry;
      entry["label"] = to_text(node.label);
      entry["op_type"] = to_text(node.op_type);
      entry["inputs"] = describe_each(node.inputs);
      entry["outputs"] = describe_each(node.outputs);
      nodes.append(entry);
    }
    nb::list files;
    for (const std::string& name : graph.external_files) files.append(nb::bytes(name.data(), name.size()));
    nb::dict described;
    described["inputs"] = describe_each(graph.inputs);
    described["nodes"] = nodes;
    described["external_files"] = files;
    return described;
  });
}

nb::list watch(const Session& session, nb::handle feeds, nb::handle visitor) {
  ValueReader reader;
  const std::vector<Value> inputs = read_feeds(session, feeds, reader);
  const auto visit = [&](const SeenValue& value) -> std::optional<Tensor> {
    const nb::gil_scoped_acquire gil;
    nb::dict seen;
    seen["name"] = to_text(value.name);
    seen["aliases"] = describe_each(value.aliases);
    seen["label"] = to_text(value.label);
    seen["op_type"] = to_text(value.op_type);
    seen["origins"] = describe_each(value.origins);
    seen["input_names"] = describe_each(value.input_names);
    seen["is_replaceable"] = value.is_replaceable;
    seen["is_random"] = value.is_random;
    seen["size"] = value.size;
    const nb::object replacement = visitor(seen, nb::cpp_function([&] { return to_python(value.read()); }));
    if (replacement.is_none()) return std::nullopt;
    return ValueReader::hold(replacement).tensor();
  };
  nb::list results;
  for (const Value& output : without_gil([&] { return watch_values(session, inputs, visit); }))
    results.append(to_python(output));
  return results;
}

}  // namespace sardonyx::python
