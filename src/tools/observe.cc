#include "tools/observe.h"

#include <set>

#include "base/convert.h"
#include "session/loaded_model.h"

namespace sardonyx {
namespace {

Model read_exposing(const ModelSource& source, const std::optional<std::vector<std::string>>& names) {
  Model model = read_model(source);
  const std::set<std::string> wanted =
      names ? std::set(names->begin(), names->end()) : std::set<std::string>();
  for (Wire& wire : model.graph.wires()) {
    const bool is_computed = wire.producer() && !wire.producer()->is("Constant");
    if ((names ? wanted.contains(wire.name) : is_computed) && !wire.is_graph_output())
      model.graph.add_output({wire.name, &wire});
  }
  return model;
}

}  // namespace

void set_profiler(const Session& session, std::shared_ptr<Profiler> profiler) {
  LoadedModel::of(session).set_profiler(std::move(profiler));
}

int64_t preparation_nanoseconds(const Session& session) {
  return LoadedModel::of(session).preparation_time().count();
}

std::vector<Value> watch_values(const Session& session, std::span<const Value> feeds,
                                const ValueVisitor& visitor) {
  const auto& narrow_values = LoadedModel::of(session).narrow_values();
  ValueWatcher watcher([&](const SeenValue& seen) {
    const auto narrow = narrow_values.find(seen.name);
    if (narrow == narrow_values.end()) return visitor(seen);
    SeenValue as_in_file = seen;
    as_in_file.read = [&] { return converted(seen.read(), narrow->second); };
    return visitor(as_in_file);
  });
  return LoadedModel::of(session).run(feeds, {}, &watcher);
}

const std::vector<std::string>& external_files(const Session& session) {
  return LoadedModel::of(session).external_files();
}

StoredGraph read_stored_graph(const std::string& path) {
  const Model model = read_model(path);
  StoredGraph graph;
  graph.external_files.assign(model.external_files.begin(), model.external_files.end());
  for (const Wire* input : model.graph.inputs()) {
    if (!input->default_value) graph.inputs.push_back(input->name);
  }
  for (const Node& node : model.graph.nodes()) {
    if (node.is("Constant")) continue;
    StoredNode stored{.label = node.label(), .op_type = node.op_type};
    for (const Wire* input : node.inputs()) {
      if (input && (input->producer() ? !input->producer()->is("Constant") : input->is_graph_input()))
        stored.inputs.push_back(input->name);
    }
    for (const Wire* output : node.outputs()) {
      if (output) stored.outputs.push_back(output->name);
    }
    graph.nodes.push_back(std::move(stored));
  }
  return graph;
}

Session load_exposing(const ModelSource& source, const SessionOptions& options,
                      const std::optional<std::vector<std::string>>& names, ModelLender lend) {
  return LoadedModel::load(read_exposing(source, names), options, [names, lend = std::move(lend)] {
    Model model;
    lend([&](const ModelSource& lent) { model = read_exposing(lent, names); });
    return model;
  });
}

}  // namespace sardonyx
