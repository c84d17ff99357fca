#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/device.h"
#include "sardonyx/error.h"
#include "sardonyx/export.h"
#include "sardonyx/model_info.h"
#include "sardonyx/optimization_level.h"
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
  /// Whether denormal floats count as zero. Some processors take a hundred times as long over them.
  bool flush_denormals = false;
};

struct RunOptions {
  /// Once another thread sets this, the run throws.
  const std::atomic<bool>* terminate = nullptr;
  /// In the order of Session::outputs(). An output beyond the end is allocated on the host.
  std::span<const OutputBinding> outputs;
  /// Called on the run's own thread about ten times a second. The run stops with whatever this throws.
  std::function<void()> poll;
};

/// A loaded model. Any number of threads may run it at once, and copies share it.
class SARDONYX_API Session {
 public:
  /// External data is read from the model's folder.
  static Session from_file(const std::string& path, const SessionOptions& options = {});
  /// The bytes are not needed afterwards.
  static Session from_bytes(std::span<const std::byte> bytes, const SessionOptions& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// Inputs that have a default value. The first run that feeds one prepares the model a second time.
  const std::vector<Port>& overridable_initializers() const;
  const ModelMetadata& metadata() const;
  /// Those in use, with the options that they honour.
  const std::vector<ProviderChoice>& providers() const;
  /// What the user should be told about the loading. Nothing is printed.
  const std::vector<std::string>& warnings() const;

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

  /// Returns to the system the memory that earlier runs left for later ones. Runs under way keep theirs.
  void release_memory() const;

 private:
  friend class LoadedModel;
  explicit Session(std::shared_ptr<const LoadedModel> model);

  std::shared_ptr<const LoadedModel> model_;
};

}  // namespace sardonyx
