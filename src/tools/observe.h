#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "observers/profiler.h"
#include "observers/value_watcher.h"
#include "sardonyx/session.h"
#include "session/model_source.h"

// What the library exports for looking inside a run. It is not installed, and it may change.
namespace sardonyx {

/// Null stops the profiling.
SARDONYX_API void set_profiler(const Session& session, std::shared_ptr<Profiler> profiler);
/// The part of loading that came after reading the file.
SARDONYX_API int64_t preparation_nanoseconds(const Session& session);
/// The files of external data that were read, relative to the model's folder.
SARDONYX_API const std::vector<std::string>& external_files(const Session& session);

/// As Session::run_by_index, showing the visitor each value on the way.
SARDONYX_API std::vector<Value> watch_values(const Session& session, std::span<const Value> feeds,
                                             const ValueVisitor& visitor);

/// A node as the file has it.
struct StoredNode {
  std::string label;
  std::string op_type;
  /// Without constants. They include the outer values that its subgraphs read.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct StoredGraph {
  /// Without those that have a default.
  std::vector<std::string> inputs;
  /// In an order in which they can run, and without Constant nodes.
  std::vector<StoredNode> nodes;
  /// Relative to the model's folder.
  std::vector<std::string> external_files;
};

/// The main graph of a file, which need not be one that can run.
SARDONYX_API StoredGraph read_stored_graph(const std::string& path);

/// A session with further outputs: the values of the main graph that are named, or else all that it computes.
SARDONYX_API Session load_exposing(const ModelSource& source, const SessionOptions& options,
                                   const std::optional<std::vector<std::string>>& names, ModelLender lend);

}  // namespace sardonyx
