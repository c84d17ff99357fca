#include "session/loaded_model.h"

#include <algorithm>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.h"
#include "base/interruption.h"
#include "base/names.h"
#include "base/platform/float_mode.h"
#include "base/platform/memory.h"
#include "graph/printer.h"
#include "onnx/functions.h"
#include "ops/core/folding.h"
#include "ops/core/inference.h"
#include "ops/core/versions.h"
#include "passes/attention/bands.h"
#include "passes/simplify/initializers.h"
#include "providers/cpu.h"
#include "providers/providers.h"
#include "runtime/device/accelerator.h"
#include "session/bound_run.h"
#include "session/config.h"
#include "session/custom_nodes.h"
#include "session/thread_count.h"
#include "session/valid_bools.h"

namespace sardonyx {
namespace {

Logger logger_for(const SessionOptions& options) {
  if (options.environment) return options.environment->logger(options.log_severity, options.log_id);
  return {nullptr, options.log_severity.value_or(Severity::kWarning), options.log_id};
}

SliceOptions slice_options(const Config& config, const Logger& logger) {
  return {.bytes = parse_megabytes(config_value(config, kSliceMegabytesKey), kSliceMegabytesKey),
          .report = [logger](const std::string& line) { logger.write(Severity::kInfo, line); }};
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

Graph bound_graph(Model model) {
  inline_functions(model);
  bind_graph(model.graph);
  return std::move(model.graph);
}

SparePrograms::GraphSource copies_of(const Graph& graph) {
  return [kept = std::make_shared<const Graph>(graph.clone())] { return kept->clone(); };
}

}  // namespace

LoadedModel::LoadedModel(Model model, const SessionOptions& options, Reader read_again, Loading loading,
                         const std::shared_ptr<WeightJournal>& journal)
    : interface_(model, options.dimension_overrides, options.denotation_overrides),
      metadata_(metadata_of(model)),
      warnings_(check_versions(model)),
      external_files_(model.external_files.begin(), model.external_files.end()),
      program_options_{.optimization = options.optimization},
      float_mode_(config_value(options.config, kDenormalsAsZeroKey) == "1" ? FloatMode::flushing()
                                                                           : FloatMode::standard()),
      pool_(pool_for(options)),
      loading_(loading),
      logger_(logger_for(options)),
      profiling_(logger_, config_value(options.config, kCountersFileKey)) {
  loading_.read = Loading::Clock::now();
  const FloatMode mode(float_mode_);
  const Interruption none = uninterrupted();
  PageRecycler recycler;
  ProviderSelection selection = select_providers(options.providers, options.enable_fallback);
  providers_ = std::move(selection.chosen);
  program_options_.tunes_each_node = tunes_each_node(providers_.front());
  program_options_.slices = slice_options(options.config, logger_);
  program_options_.zeroes_padding = zeroes_padding(providers_.front());
  warnings_.insert(warnings_.end(), selection.warnings.begin(), selection.warnings.end());
  for (const ProviderChoice& choice : providers_) {
    program_options_.providers.push_back(make_provider(choice));
    // The CPU takes every node, which leaves none to a provider after it.
    if (!program_options_.providers.back()->has_device()) break;
    provider_names_.device = choice.name;
  }
  if (journal) program_options_.providers.back()->keep_journal(journal);
  provider_names_.host = kCpuProvider;
  accelerator_ = accelerator_of(*program_options_.providers.front());
  if (logger_.shows(Severity::kWarning))
    std::ranges::move(idle_entries(options.config, is_session_key), std::back_inserter(warnings_));

  if (const auto unknown = replace_initializers(model.graph, options.initializers); !unknown.empty())
    warnings_.push_back(format_text("The model has no initializer named {}.", quoted_list(unknown)));
  Graph graph = bound_graph(std::move(model));
  if (!interface_.overridables().empty()) {
    spares_ = std::make_unique<SparePrograms>(copies_of(graph));
    for (const Wire* input : graph.inputs())
      defaults_.emplace_back(interface_.feed_index(input->name), input->default_value.value_or(Tensor()));
  }
  freeze_defaults(graph);
  Assumptions assumptions = infer(graph, true);
  bool prepares_twice = false;
  if (!assumptions.empty() && !spares_) {
    // Weights of this size cost little to keep, and then the session needs no file.
    constexpr uint64_t kMostKeptBytes = 2 << 20;
    const bool is_large = weight_bytes(graph) > kMostKeptBytes;
    const bool reads_again = is_large && read_again && options.initializers.empty();
    // On the CPU two programs share their packed weights, so a second costs less than the weights as read.
    prepares_twice = is_large && !reads_again && !accelerator_;
    spares_ = std::make_unique<SparePrograms>(
        reads_again ? [read = std::move(read_again)] { return bound_graph(read()); } : copies_of(graph));
  }
  interface_.refine_outputs(graph);
  find_narrow_values(graph, narrow_values_);
  program_ =
      std::make_unique<const Program>(std::move(graph), program_options_, *pool_, std::move(assumptions));
  if (prepares_twice) {
    spares_->make_only({.assumes = false},
                       [&](Graph copy, ProgramKind kind) { return make_program(std::move(copy), kind); });
  }
  placements_ = program_options_.providers.front()->placements();
  loading_.prepared = Loading::Clock::now();
}

Session LoadedModel::load(Model model, const SessionOptions& options) {
  return as_session(std::make_shared<LoadedModel>(std::move(model), options, Reader(), Loading(), nullptr));
}

std::shared_ptr<ThreadPool> LoadedModel::pool_for(const SessionOptions& options) {
  if (!options.shares_threads) return std::make_shared<ThreadPool>(thread_count(options.threads));
  if (!options.environment)
    fail(ErrorCode::kInvalidArgument, "A session can share threads only if its options have an environment.");
  return options.environment->pool();
}

std::vector<std::string> LoadedModel::graph_text() const {
  MovedGraphs moved;
  program_->find_subgraphs(moved);
  return print_graph(program_->graph(), moved);
}

LoadedModel::~LoadedModel() = default;

Assumptions LoadedModel::infer(Graph& graph, bool assumes) const {
  interface_.describe_inputs(graph);
  // Only rewriting gains by assumptions.
  if (assumes && program_options_.optimization != OptimizationLevel::kNone) {
    Assumptions assumptions(graph);
    try {
      const Assumptions::Recording recording(assumptions);
      set_rank_guessing(graph, true);
      infer_graph(graph);
      reserve_assumptions_for_masks(graph);
      return assumptions;
    } catch (const Error&) {
      // The model may be valid for just those inputs that break one.
      if (assumptions.empty()) throw;
    }
  }
  set_rank_guessing(graph, false);
  infer_graph(graph);
  return {};
}

std::unique_ptr<const Program> LoadedModel::make_program(Graph graph, ProgramKind kind) const {
  const Interruption none = uninterrupted();
  if (!kind.takes_overrides) freeze_defaults(graph);
  Assumptions assumptions = infer(graph, kind.assumes);
  return std::make_unique<const Program>(std::move(graph), program_options_, *pool_, std::move(assumptions));
}

std::vector<Value> LoadedModel::run(std::span<const Value> feeds, const RunOptions& options,
                                    StepObserver* observer) const {
  const FloatMode mode(float_mode_);
  const Interruption interruption(options.terminate, options.poll);
  std::vector<Value> outputs =
      profiling_.is_on() && !observer ? run_profiled(feeds, options) : run_observed(feeds, options, observer);
  if (accelerator_) {
    for (const std::string& warning : accelerator_->activity().take_warnings())
      logger_.write(Severity::kWarning, warning);
  }
  return outputs;
}

void LoadedModel::release_memory() const {
  program_->release_memory();
  if (spares_) spares_->release_memory();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::vector<Value> LoadedModel::run_profiled(std::span<const Value> feeds, const RunOptions& options) const {
  const std::shared_ptr<StepRecorder> recorder = profiling_.recorder();
  if (!recorder) return run_observed(feeds, options, nullptr);
  StepRecorder::Run run(*recorder, *pool_, provider_names_);
  std::vector<Value> outputs = run_observed(feeds, options, &run);
  run.finish();
  return outputs;
}

std::vector<Value> LoadedModel::run_observed(std::span<const Value> feeds, const RunOptions& options,
                                             StepObserver* observer) const {
  const std::optional<std::vector<Value>> with_scalars = interface_.with_scalars(feeds);
  if (with_scalars) feeds = *with_scalars;
  interface_.check(feeds);
  const RunContext context{
      .pool = *pool_, .observer = observer, .outputs = options.outputs, .may_split_batch = true};
  const size_t input_count = interface_.inputs().size();
  if (feeds.size() < input_count) {
    std::vector<Value> padded(input_count);
    std::ranges::copy(feeds, padded.begin());
    return run_program(padded, false, context);
  }
  if (std::ranges::all_of(feeds.subspan(input_count), &Value::is_none))
    return run_program(feeds.first(input_count), false, context);
  return run_program(with_defaults(feeds), true, context);
}

std::vector<Value> LoadedModel::run_program(std::span<const Value> inputs, bool takes_overrides,
                                            const RunContext& context) const {
  const auto spare = [&](bool assumes) -> const Program& {
    return spares_->find_or_make({takes_overrides, assumes}, [&](Graph graph, ProgramKind kind) {
      return make_program(std::move(graph), kind);
    });
  };
  const auto run_on = [&](const Program& program) {
    const std::optional<std::vector<Value>> valid = with_valid_bools(program.graph(), inputs);
    return run_bound(program, valid ? *valid : inputs, interface_.outputs(), context, accelerator_);
  };
  try {
    const Program& usual = takes_overrides ? spare(true) : *program_;
    // A run that may have updated a state in place cannot start again.
    const bool is_risky = !context.outputs.empty() && !usual.states().empty() && guesses_ranks(usual.graph());
    if (!has_guessed_wrongly_ && !is_risky) return run_on(usual);
  } catch (const WrongRank&) {
    has_guessed_wrongly_ = true;
  } catch (const BrokenAssumption&) {  // NOLINT(bugprone-empty-catch): the program below assumes nothing.
  }
  return run_on(spare(false));
}

std::vector<Value> LoadedModel::with_defaults(std::span<const Value> feeds) const {
  std::vector<Value> inputs;
  for (const auto& [index, default_value] : defaults_) {
    const bool is_given = index < feeds.size() && !feeds[index].is_none();
    inputs.push_back(is_given ? feeds[index] : default_value);
  }
  return inputs;
}

}  // namespace sardonyx
