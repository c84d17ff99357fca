#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/config.h"
#include "sardonyx/custom_operator.h"
#include "sardonyx/device.h"
#include "sardonyx/environment.h"
#include "sardonyx/error.h"
#include "sardonyx/export.h"
#include "sardonyx/model_info.h"
#include "sardonyx/model_source.h"
#include "sardonyx/optimization_level.h"
#include "sardonyx/profiler.h"
#include "sardonyx/providers.h"
#include "sardonyx/value.h"

namespace sardonyx {

class LoadedModel;

struct SessionOptions {
  /// Threads for one run, the caller included. Zero means one for each physical core that the affinity mask
  /// and the cgroup quota allow.
  int threads = 0;
  OptimizationLevel optimization = OptimizationLevel::kAll;
  /// In order of preference. The CPU takes what the others leave, whether or not it is listed.
  std::vector<ProviderChoice> providers;
  /// Whether a provider that cannot be used gives a warning, or else an error.
  bool enable_fallback = true;
  /// Fixes the inputs' dimensions of these names.
  std::map<std::string, int64_t> dimension_overrides;
  /// Values in place of the initializers of these names, with the same types and shapes. They are copied.
  std::map<std::string, Tensor> initializers;
  /// Fixes the inputs' free dimensions that have these denotations, such as "DATA_BATCH", in any case.
  std::map<std::string, int64_t> denotation_overrides;
  Config config;
  ExternalDataSource external_data;
  /// Operators for this session alone.
  std::vector<CustomOperator> custom_operators;

  /// Its log receives the session's warnings and, at lower severities, a description of the loading.
  std::optional<Environment> environment;
  /// Whether runs use the environment's threads. `threads` is then ignored.
  bool shares_threads = false;
  /// By default those of the environment.
  std::optional<Severity> log_severity;
  std::string log_id;

  /// If given, the session is profiled from its loading on, as by Session::start_profiling.
  std::optional<std::string> profile_prefix;
  /// If not empty, loading also calls save_optimized_model with this path.
  std::string optimized_model_path;
  /// Values of the main graph that become outputs too. A name that no value has is passed over.
  std::vector<std::string> exposed_values;
  /// Makes an output of every value that the main graph computes.
  bool exposes_all_values = false;
};

struct RunOptions {
  /// Once another thread sets this, the run throws.
  const std::atomic<bool>* terminate = nullptr;
  /// In the order of Session::outputs(). An output beyond the end is allocated on the host.
  std::span<const OutputBinding> outputs;
  /// Called on the run's own thread about ten times a second. The run stops with whatever this throws.
  std::function<void()> poll;
  Config config;
};

/// Gets a run's outputs, or else none and what the run threw. It must not throw.
using RunCallback = std::function<void(std::vector<Value> outputs, const std::exception_ptr& error)>;

/// A loaded model. Any number of threads may run it at once, and copies share it.
class SARDONYX_API Session {
 public:
  /// External data is read from the model's folder.
  static Session from_file(const std::string& path, const SessionOptions& options = {});
  /// The bytes are not needed afterwards. SessionOptions::external_data says where any external data is.
  static Session from_bytes(std::span<const std::byte> bytes, const SessionOptions& options = {});
  /// For a caller that keeps the model and its external data for as long as `lender` exists. A few input
  /// shapes need the model to be prepared again, and the session then borrows it instead of keeping a second
  /// copy.
  static Session from_lent(const ModelSource& source, const SessionOptions& options, ModelLender lender);

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// Inputs that have a default value. The first run that feeds one prepares the model a second time.
  const std::vector<Port>& overridable_initializers() const;
  const ModelMetadata& metadata() const;
  /// Those in use, with the options that they honour.
  const std::vector<ProviderChoice>& providers() const;
  /// What the user should be told about the loading. The log has had these too.
  const std::vector<std::string>& warnings() const;
  /// The files of external data that were read from disk, relative to the model's folder.
  const std::vector<std::string>& external_files() const;

  /// The position among inputs() followed by overridable_initializers(). Throws for an unknown name.
  size_t input_index(std::string_view name) const;
  /// The position among outputs(). Throws for an unknown name.
  size_t output_index(std::string_view name) const;

  /// Returns the named outputs, or all if none is named. The feeds may be on a GPU and are only read, and no
  /// numeric output shares memory with them or with the session.
  std::vector<Value> run(const std::map<std::string, Value>& feeds,
                         const std::vector<std::string>& output_names = {},
                         const RunOptions& options = {}) const;
  /// Takes the feeds in the order of input_index() and returns every output. A feed that is empty, or beyond
  /// the end of `feeds`, is omitted.
  std::vector<Value> run_by_index(std::span<const Value> feeds, const RunOptions& options = {}) const;
  /// As run(), on a thread of background.h, which then calls `callback`. Memory that the feeds borrow, and
  /// all that the options point to, must last until then. The session need not.
  void run_async(std::map<std::string, Value> feeds, std::vector<std::string> output_names,
                 RunCallback callback, RunOptions options = {}) const;

  /// Records the runs from now on in a Trace with this prefix. Throws if the session is being profiled
  /// already.
  void start_profiling(const std::string& prefix) const;
  /// Writes that trace and returns its file's name, or "" if there is none. A trace that is never ended is
  /// written when the session's last copy goes.
  std::string end_profiling() const;
  /// As Profiler::start_time, or 0 if the session is not being profiled.
  int64_t profiling_start_time() const;
  /// Runs that start from now on report to this profiler, or to none. Throws while the session has a trace.
  void set_profiler(std::optional<Profiler> profiler) const;

  /// Returns to the system the memory that earlier runs left for later ones. Runs under way keep theirs.
  void release_memory() const;

 private:
  friend class LoadedModel;
  explicit Session(std::shared_ptr<const LoadedModel> model);

  std::shared_ptr<const LoadedModel> model_;
};

/// Saves a model as standard ONNX, with the initializers and the fixed dimensions of the options built in. It
/// is simplified unless their level is kNone. An old file stays until the new one is whole.
SARDONYX_API void save_optimized_model(const ModelSource& source, const SessionOptions& options,
                                       const std::string& path);

}  // namespace sardonyx
