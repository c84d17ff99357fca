#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/platform/float_mode.h"
#include "observers/step_recorder.h"
#include "runtime/program.h"
#include "runtime/provider.h"
#include "sardonyx/session.h"
#include "session/model_interface.h"
#include "session/profiling.h"
#include "session/spare_programs.h"

namespace sardonyx {

class Accelerator;
class WeightJournal;

/// What a Session stands for: a model's interface and the programs that run it.
class LoadedModel {
 public:
  /// Gives the same model again, which spares a session keeping its weights as the file has them.
  using Reader = std::function<Model()>;

  /// When and where the model was loaded, for a trace.
  struct Loading {
    using Clock = std::chrono::steady_clock;
    bool is_file = false;
    int thread = system_thread_id();
    Clock::time_point start = Clock::now(), read, prepared;
  };

  /// `journal` may be null.
  LoadedModel(Model model, const SessionOptions& options, Reader read_again, Loading loading,
              const std::shared_ptr<WeightJournal>& journal);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  static const LoadedModel& of(const Session& session) { return *session.model_; }
  static Session load(Model model, const SessionOptions& options);
  static Session as_session(std::shared_ptr<const LoadedModel> model) { return Session(std::move(model)); }

  const ModelInterface& interface() const { return interface_; }
  const ModelMetadata& metadata() const { return metadata_; }
  const std::vector<ProviderChoice>& providers() const { return providers_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  void add_warning(std::string warning) { warnings_.push_back(std::move(warning)); }
  /// As Model::external_files.
  const std::vector<std::string>& external_files() const { return external_files_; }
  /// What runs when no initializer is overridden and no assumption is broken.
  const Program& program() const { return *program_; }
  /// That program as lines of text.
  std::vector<std::string> graph_text() const;
  /// Empty if only the CPU is in use.
  const std::vector<Placement>& placements() const { return placements_; }
  /// Null if only the CPU is in use.
  const Accelerator* accelerator() const { return accelerator_; }

  /// The float16 and bfloat16 values that the file names, which a run may hold in float32.
  const std::unordered_map<std::string, DType>& narrow_values() const { return narrow_values_; }

  const Loading& loading() const { return loading_; }
  const Logger& logger() const { return logger_; }
  Profiling& profiling() const { return profiling_; }

  /// As Session::run_by_index. A run with an observer of its own is not profiled.
  std::vector<Value> run(std::span<const Value> feeds, const RunOptions& options,
                         StepObserver* observer = nullptr) const;
  void release_memory() const;

 private:
  static std::shared_ptr<ThreadPool> pool_for(const SessionOptions& options);

  std::vector<Value> run_profiled(std::span<const Value> feeds, const RunOptions& options) const;
  std::vector<Value> run_observed(std::span<const Value> feeds, const RunOptions& options,
                                  StepObserver* observer) const;
  std::vector<Value> run_program(std::span<const Value> inputs, bool takes_overrides,
                                 const RunContext& context) const;
  std::vector<Value> with_defaults(std::span<const Value> feeds) const;
  /// Infers a bound graph from the types that every feed is checked against. Returns what was assumed.
  Assumptions infer(Graph& graph, bool assumes) const;
  std::unique_ptr<const Program> make_program(Graph graph, ProgramKind kind) const;

  ModelInterface interface_;
  ModelMetadata metadata_;
  std::vector<ProviderChoice> providers_;
  std::vector<std::string> warnings_;
  std::vector<std::string> external_files_;
  std::vector<Placement> placements_;
  std::unordered_map<std::string, DType> narrow_values_;
  ProgramOptions program_options_;
  const Accelerator* accelerator_ = nullptr;
  FloatMode::Bits float_mode_;
  std::shared_ptr<ThreadPool> pool_;
  std::unique_ptr<const Program> program_;
  /// Null unless the model has overridable initializers, or `program_` makes assumptions.
  std::unique_ptr<SparePrograms> spares_;
  /// Once a run has thrown WrongRank, all go straight to the program that assumes nothing.
  mutable std::atomic<bool> has_guessed_wrongly_ = false;
  /// For each input of the file's graph, if any is overridable: its place among the feeds, and its default.
  std::vector<std::pair<size_t, Tensor>> defaults_;
  Loading loading_;
  Logger logger_;
  ProviderNames provider_names_;
  mutable Profiling profiling_;
};

}  // namespace sardonyx
