#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/model_interface.h"
#include "base/mutex.h"
#include "runtime/program.h"
#include "runtime/provider.h"
#include "sardonyx/session.h"

namespace sardonyx {

class Profiler;

/// What a Session stands for: a model's interface and the programs that run it.
class LoadedModel {
 public:
  LoadedModel(Model model, const SessionOptions& options);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  static const LoadedModel& of(const Session& session) { return *session.model_; }
  static Session load(Model model, const SessionOptions& options);

  const ModelInterface& interface() const { return interface_; }
  const ModelMetadata& metadata() const { return metadata_; }
  const std::vector<ProviderChoice>& providers() const { return providers_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// As Model::external_files.
  const std::vector<std::string>& external_files() const { return external_files_; }
  /// What runs when no initializer is overridden.
  const Program& program() const { return *program_; }
  /// Empty if only the CPU is in use.
  const std::vector<Placement>& placements() const { return placements_; }

  /// The float16 and bfloat16 values that the file names, which a run may hold in float32.
  const std::unordered_map<std::string, DType>& narrow_values() const { return narrow_values_; }

  /// What the constructor took, which leaves out reading the file.
  std::chrono::nanoseconds preparation_time() const { return preparation_time_; }
  /// Runs that start from now on report to it. Null stops that.
  void set_profiler(std::shared_ptr<Profiler> profiler) const;

  /// As Session::run_by_index. A run with an observer of its own is not profiled.
  std::vector<Value> run(std::span<const Value> feeds, const RunOptions& options,
                         StepObserver* observer = nullptr) const;
  void release_memory() const;

 private:
  struct Overridable;

  std::vector<Value> run_profiled(std::span<const Value> feeds, const RunOptions& options) const;
  std::vector<Value> run_observed(std::span<const Value> feeds, const RunOptions& options,
                                  StepObserver* observer) const;
  /// Infers a bound graph from the types that every feed is checked against.
  void infer(Graph& graph) const;
  std::vector<Value> run_with_overrides(std::span<const Value> feeds, const RunContext& context) const;

  ModelInterface interface_;
  ModelMetadata metadata_;
  std::vector<ProviderChoice> providers_;
  std::vector<std::string> warnings_;
  std::vector<std::string> external_files_;
  std::vector<Placement> placements_;
  std::unordered_map<std::string, DType> narrow_values_;
  ProgramOptions program_options_;
  mutable ThreadPool pool_;
  /// Has the overridable initializers as constants, so that they are folded and packed like any weight.
  std::unique_ptr<const Program> program_;
  /// Null unless the model has overridable initializers.
  std::unique_ptr<Overridable> overridable_;
  std::chrono::nanoseconds preparation_time_{};
  /// Spares a run the lock while there is no profiler.
  mutable std::atomic<bool> is_profiled_ = false;
  mutable Mutex profiler_mutex_;
  mutable std::shared_ptr<Profiler> profiler_;
};

}  // namespace sardonyx
