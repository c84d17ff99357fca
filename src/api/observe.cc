#include "api/observe.h"

#include <set>

#include "api/loaded_model.h"

namespace sardonyx {

void set_profiler(const Session& session, std::shared_ptr<Profiler> profiler) {
  LoadedModel::of(session).set_profiler(std::move(profiler));
}

int64_t preparation_nanoseconds(const Session& session) {
  return LoadedModel::of(session).preparation_time().count();
}

std::vector<Value> watch_values(const Session& session, std::span<const Value> feeds, ValueVisitor visitor) {
  ValueWatcher watcher(std::move(visitor));
  return LoadedModel::of(session).run(feeds, {}, &watcher);
}

Session load_exposing(const ModelSource& source, const SessionOptions& options,
                      const std::optional<std::vector<std::string>>& names) {
  Model model = read_model(source);
  const std::set<std::string> wanted =
      names ? std::set(names->begin(), names->end()) : std::set<std::string>();
  for (Wire& wire : model.graph.wires()) {
    const bool is_computed = wire.producer() && !wire.producer()->is("Constant");
    if ((names ? wanted.contains(wire.name) : is_computed) && !wire.is_graph_output())
      model.graph.add_output({wire.name, &wire});
  }
  return LoadedModel::load(std::move(model), options);
}

}  // namespace sardonyx
