#include "sardonyx/tools/inner_values.h"

#include "base/convert.h"
#include "observers/value_watcher.h"
#include "session/loaded_model.h"

namespace sardonyx {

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

}  // namespace sardonyx
