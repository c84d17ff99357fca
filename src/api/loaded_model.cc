#include "api/loaded_model.h"

#include <algorithm>
#include <mutex>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "api/bound_run.h"
#include "api/cpu.h"
#include "api/names.h"
#include "api/providers.h"
#include "base/core_count.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "base/mutex.h"
#include "observers/profiler.h"
#include "onnx/functions.h"
#include "ops/core/analysis.h"
#include "ops/core/versions.h"
#include "passes/initializers.h"

namespace sardonyx {
namespace {

int thread_count(int requested) {
  constexpr int kMostThreads = 4096;
  if (requested < 0 || requested > kMostThreads) {
    fail(ErrorCode::kInvalidArgument, "The number of threads must be from 0 (automatic) to {}, not {}.",
         kMostThreads, requested);
  }
  return requested == 0 ? usable_cores() : requested;
}

/// Preparing a model holds locks. A poll under them could wait for a thread that is in fork(), or take them
/// again.
Interruption uninterrupted() {
  static const std::function<void()> no_poll;
  return {nullptr, no_poll};
}

void find_narrow_values(const Graph& graph, std::unordered_map<std::string, DType>& found) {
  for (const Node& node : graph.nodes()) {
    for (const Graph* subgraph : node.subgraphs()) find_narrow_values(*subgraph, found);
    for (const Wire* wire : node.outputs()) {
      if (wire && (wire->fact.dtype == DType::kFloat16 || wire->fact.dtype == DType::kBFloat16))
        found.emplace(wire->name, wire->fact.dtype);
    }
  }
}

}  // namespace

struct LoadedModel::Overridable {
  /// Bound, and with all its inputs.
  Graph graph;
  Mutex mutex;
  /// Made on first use, with the overridable initializers as inputs.
  std::unique_ptr<const Program> program;
};

LoadedModel::LoadedModel(Model model, const SessionOptions& options)
    : interface_(model, options.dimension_overrides, options.denotation_overrides),
      metadata_(metadata_of(model)),
      warnings_(check_versions(model)),
      external_files_(model.external_files.begin(), model.external_files.end()),
      program_options_{.optimization = options.optimization},
      pool_(thread_count(options.threads)) {
  const auto start = std::chrono::steady_clock::now();
  const FloatMode mode(FloatMode::standard());
  const Interruption none = uninterrupted();
  PageRecycler recycler;
  ProviderSelection selection = select_providers(options.providers, options.enable_fallback);
  providers_ = std::move(selection.chosen);
  program_options_.tunes_each_node = tunes_each_node(providers_.front());
  warnings_.insert(warnings_.end(), selection.warnings.begin(), selection.warnings.end());
  for (const ProviderChoice& choice : providers_) {
    program_options_.providers.push_back(make_provider(choice));
    // The CPU takes every node, which leaves none to a provider after it.
    if (!program_options_.providers.back()->has_device()) break;
  }

  if (const auto unknown = replace_initializers(model.graph, options.initializers); !unknown.empty())
    warnings_.push_back(format_text("The model has no initializer named {}.", quoted_list(unknown)));
  inline_functions(model);
  model.functions.clear();
  bind_graph(model.graph);
  if (!interface_.overridables().empty()) {
    overridable_ = std::make_unique<Overridable>();
    overridable_->graph = model.graph.clone();
  }
  freeze_defaults(model.graph);
  infer(model.graph);
  interface_.refine_outputs(model.graph);
  find_narrow_values(model.graph, narrow_values_);
  program_ = std::make_unique<const Program>(std::move(model.graph), program_options_, pool_);
  placements_ = program_options_.providers.front()->placements();
  preparation_time_ = std::chrono::steady_clock::now() - start;
}

Session LoadedModel::load(Model model, const SessionOptions& options) {
  return Session(std::make_shared<const LoadedModel>(std::move(model), options));
}

LoadedModel::~LoadedModel() = default;

void LoadedModel::infer(Graph& graph) const {
  interface_.describe_inputs(graph);
  infer_graph(graph);
}

std::vector<Value> LoadedModel::run(std::span<const Value> feeds, const RunOptions& options,
                                    StepObserver* observer) const {
  const FloatMode mode(FloatMode::standard());
  const Interruption interruption(options.terminate, options.poll);
  return is_profiled_ && !observer ? run_profiled(feeds, options) : run_observed(feeds, options, observer);
}

void LoadedModel::release_memory() const {
  program_->release_memory();
  if (overridable_) {
    const std::scoped_lock lock(overridable_->mutex);
    if (overridable_->program) overridable_->program->release_memory();
  }
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void LoadedModel::set_profiler(std::shared_ptr<Profiler> profiler) const {
  const std::scoped_lock lock(profiler_mutex_);
  is_profiled_ = profiler != nullptr;
  profiler_ = std::move(profiler);
}

std::vector<Value> LoadedModel::run_profiled(std::span<const Value> feeds, const RunOptions& options) const {
  std::unique_lock lock(profiler_mutex_);
  const std::shared_ptr<Profiler> profiler = profiler_;
  lock.unlock();
  if (!profiler) return run_observed(feeds, options, nullptr);
  Profiler::Run run(*profiler, pool_);
  std::vector<Value> outputs = run_observed(feeds, options, &run);
  run.finish();
  return outputs;
}

std::vector<Value> LoadedModel::run_observed(std::span<const Value> feeds, const RunOptions& options,
                                             StepObserver* observer) const {
  const std::optional<std::vector<Value>> with_scalars = interface_.with_scalars(feeds);
  if (with_scalars) feeds = *with_scalars;
  interface_.check(feeds);
  const RunContext context{.pool = pool_, .observer = observer, .outputs = options.outputs};
  const size_t input_count = interface_.inputs().size();
  if (feeds.size() < input_count) {
    std::vector<Value> padded(input_count);
    std::ranges::copy(feeds, padded.begin());
    return run_bound(*program_, padded, interface_.outputs(), context);
  }
  if (std::ranges::all_of(feeds.subspan(input_count), &Value::is_none))
    return run_bound(*program_, feeds.first(input_count), interface_.outputs(), context);
  return run_with_overrides(feeds, context);
}

std::vector<Value> LoadedModel::run_with_overrides(std::span<const Value> feeds,
                                                   const RunContext& context) const {
  if (const std::scoped_lock lock(overridable_->mutex); !overridable_->program) {
    const Interruption none = uninterrupted();
    Graph graph = overridable_->graph.clone();
    infer(graph);
    overridable_->program = std::make_unique<const Program>(std::move(graph), program_options_, pool_);
  }
  std::vector<Value> inputs;
  for (const Wire* wire : overridable_->graph.inputs()) {
    const size_t index = interface_.feed_index(wire->name);
    const bool is_given = index < feeds.size() && !feeds[index].is_none();
    inputs.push_back(is_given ? feeds[index] : wire->default_value.value_or(Tensor()));
  }
  return run_bound(*overridable_->program, inputs, interface_.outputs(), context);
}

}  // namespace sardonyx
