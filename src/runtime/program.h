#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/platform/thread_pool.h"
#include "graph/assumptions.h"
#include "graph/graph.h"
#include "graph/printer.h"
#include "runtime/states.h"
#include "sardonyx/device.h"
#include "sardonyx/optimization_level.h"

namespace sardonyx {

class Provider;
struct DeclinedRewrite;

/// How a big batch is taken in slices.
struct SliceOptions {
  /// What a slice's intermediate values should take, in place of the default.
  std::optional<double> bytes;
  /// Is told what becomes of each new shape of big batch, and why.
  std::function<void(const std::string&)> report;
};

struct ProgramOptions {
  OptimizationLevel optimization = OptimizationLevel::kAll;
  /// In order of preference. A node that none takes runs on its portable kernel.
  std::vector<std::shared_ptr<const Provider>> providers;
  /// Uses tuned kernels even without optimisation.
  bool tunes_each_node = false;
  /// Skips padding even where an output shows it. Those positions are then zeros.
  bool zeroes_padding = false;
  SliceOptions slices;
};

/// One step of a run, for observers.
struct StepRecord {
  const Node& node;
  /// The node's position in its graph.
  size_t index;
  std::span<const Value* const> inputs;
  std::span<Value* const> outputs;
  /// The kernel that ran: "portable", "winograd F(4,3)". Before the step it may not be known.
  std::string_view kernel;
  bool is_view;
  /// Whether the outputs were allocated for the step, and so are safe for an observer to change.
  bool owns_outputs;
  /// As PlannedStep::output_pitch.
  int64_t output_pitch;
  size_t scratch_bytes;
  size_t arena_bytes;
  /// As PlannedStep::multiply_adds.
  std::optional<int64_t> multiply_adds;
};

/// Sees each step of a run, on the thread that called it. The steps of a subgraph lie within that of its
/// node.
class StepObserver {
 public:
  virtual void before_step(const StepRecord& step) = 0;
  virtual void after_step(const StepRecord& step) = 0;
  /// In place of after_step(), for a step that has stopped so that the run can start again.
  virtual void abandon_step() {}
  /// Whether it needs each value as the graph has it, padding and all.
  virtual bool reads_values() const { return true; }

 protected:
  ~StepObserver() = default;
};

struct RunContext {
  ThreadPool& pool;
  StepObserver* observer = nullptr;
  /// Spares a caller that only reads the outputs the copies that would set them apart.
  bool may_share_outputs = false;
  /// Wishes, which a run follows where that saves a copy. No memory of theirs may overlap another's or an
  /// input's, except that one of Program::states() may be bound in place.
  std::span<const OutputBinding> outputs;
  /// Lets a run without an observer take a large batch in slices and parts. Not for a subgraph, whose inputs'
  /// lengths may depend on each other.
  bool may_split_batch = false;
};

/// A graph that is ready to run. It does not change once made, and any number of threads may run it at once.
class Program {
 public:
  /// Rewrites the graph and packs its weights. The graph must be bound and inferred, starting from facts that
  /// hold for the inputs of every run, and under `assumptions`. `pool` speeds up the loading and is not kept.
  Program(Graph graph, const ProgramOptions& options, ThreadPool& pool, Assumptions assumptions = {});
  /// The programs of a node's subgraphs, which it empties. Only for the program that is being made of the
  /// node's graph.
  static std::vector<std::unique_ptr<Program>> of_subgraphs(const Node& node, const ProgramOptions& options,
                                                            ThreadPool& pool);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// The graph as it runs. Constants that a kernel has packed have lost their elements.
  const Graph& graph() const;
  /// Its subgraphs are empty, since each has become a program. This adds where their contents are.
  void find_subgraphs(MovedGraphs& moved) const;

  /// The fusions that did not happen, and why; in subgraphs too.
  std::vector<DeclinedRewrite> declined_rewrites() const;

  /// Whether an input may be given on that device.
  bool takes_from_device(size_t input, int device) const;

  /// The inputs that a run can update in place.
  std::span<const GraphState> states() const;

  /// Takes a value for each of the graph's inputs, which the caller has checked against their facts, and only
  /// reads them, apart from states that are bound in place. Returns every output. A numeric output that the
  /// run allocates on the host shares memory with nothing else. Throws BrokenAssumption if the program is not
  /// for such inputs.
  std::vector<Value> run(std::span<const Value> inputs, const RunContext& context) const;
  /// Frees what earlier runs left for later ones.
  void release_memory() const;

 private:
  struct State;
  explicit Program(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace sardonyx
