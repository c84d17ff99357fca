#include "runtime/program.h"

#include <algorithm>
#include <array>

#include "base/load_budget.h"
#include "ops/core/folding.h"
#include "passes/core/decline.h"
#include "passes/layout/tunable_nodes.h"
#include "passes/pipeline.h"
#include "passes/simplify/captures.h"
#include "runtime/batch/batch_runner.h"
#include "runtime/batch/slicer.h"
#include "runtime/device/region.h"
#include "runtime/executor.h"
#include "runtime/padding/padding_runner.h"
#include "runtime/reuse.h"
#include "runtime/tuned_folding.h"

namespace sardonyx {
namespace {

Graph rewritten(Graph graph, const ProgramOptions& options, bool is_subgraph,
                std::vector<DeclinedRewrite>& declined) {
  const DeclineLog log(declined);
  if (options.optimization != OptimizationLevel::kNone && !options.providers.empty())
    options.providers.front()->choose_types(graph);
  rewrite_for_running(graph, options.optimization,
                      std::ranges::any_of(options.providers, &Provider::has_device), is_subgraph);
  if (options.optimization == OptimizationLevel::kNone && options.tunes_each_node) make_nodes_tunable(graph);
  for (const auto& provider : options.providers) {
    if (options.optimization != OptimizationLevel::kNone || provider->has_device())
      provider->rewrite(graph, options.optimization);
  }
  graph.remove_unused();
  move_constants_into_subgraphs(graph);
  graph.remove_unused();
  return graph;
}

}  // namespace

struct Program::State {
  /// The schedule is left without kernels.
  State(Graph source, const ProgramOptions& options, bool is_subgraph)
      : providers(options.providers),
        graph(rewritten(std::move(source), options, is_subgraph, declined)),
        schedule(graph),
        slicer(schedule, assumptions, buffers, options.slices),
        padding(schedule, assumptions, buffers, options) {}

  std::shared_ptr<const Plan> plan_for(std::span<const Value> inputs, int threads,
                                       const std::vector<size_t>& in_place, Growth& growth) {
    if (growth.note(inputs)) {
      const Signature& signature = growth.open_signature();
      std::shared_ptr<const Plan> open = open_plans.find_or_make(
          [&](const Plan& plan) {
            return plan.threads == threads && plan.signature == signature && plan.states_in_place == in_place;
          },
          [&] { return make_open_plan(schedule, signature, threads, in_place); });
      if (!open->steps.empty()) {
        assumptions.check(inputs);
        return open;
      }
    }
    return plans.find_or_make(
        [&](const Plan& plan) { return plan.fits(inputs, threads) && plan.states_in_place == in_place; },
        [&] {
          assumptions.check(inputs);
          return make_plan(schedule, inputs, threads, in_place);
        });
  }

  std::vector<Value> run_at_once(std::span<const Value> inputs, const RunContext& context,
                                 const std::vector<size_t>& in_place) {
    std::vector<Value> outputs =
        padding.run(inputs, context, [&] { return run_padded(inputs, context, in_place); });
    buffers.age();
    return outputs;
  }

  std::vector<Value> run_padded(std::span<const Value> inputs, const RunContext& context,
                                const std::vector<size_t>& in_place) {
    std::unique_ptr<Executor> executor = executors.take(schedule, buffers);
    const Plan* last = executor->plan().get();
    if (!last || !last->fits(inputs, context.pool.threads()) || last->states_in_place != in_place)
      executor->use(plan_for(inputs, context.pool.threads(), in_place, executor->growth()));
    const std::shared_ptr<const BatchPlan> batch = batches.plan_for(executor->plan(), inputs, context);
    std::vector<Value> outputs =
        batch ? batches.run(*batch, inputs, context) : executor->run(inputs, context);
    executors.give_back(std::move(executor));
    return outputs;
  }

  /// Kernels may point into their provider.
  std::vector<std::shared_ptr<const Provider>> providers;
  Assumptions assumptions;
  std::vector<DeclinedRewrite> declined;
  Graph graph;
  Schedule schedule;
  BufferPool buffers;
  PlanCache<Plan> plans;
  PlanCache<Plan> open_plans;
  IdleExecutors<Executor> executors;
  BatchRunner batches{schedule, assumptions, buffers};
  Slicer slicer;
  PaddingRunner padding;
};

Program::Program(Graph graph, const ProgramOptions& options, ThreadPool& pool, Assumptions assumptions) {
  const LoadBudget budget(weight_bytes(graph));
  const FoldingBudget folding(graph);
  const FoldingShortcut shortcut([&](const Node& node) { return run_on_tuned_kernels(node, options, pool); });
  // Nodes are inferred again as they are rewritten, in subgraphs too, and must keep their facts.
  std::optional<Assumptions::Recording> recording;
  if (!assumptions.empty()) recording.emplace(assumptions);
  state_ = std::make_unique<State>(std::move(graph), options, false);
  add_kernels(std::array{BareSchedule{state_->graph, state_->schedule}}, options, pool);
  state_->assumptions = std::move(assumptions);
}

Program::Program(std::unique_ptr<State> state) : state_(std::move(state)) {}

std::vector<std::unique_ptr<Program>> Program::of_subgraphs(const Node& node, const ProgramOptions& options,
                                                            ThreadPool& pool) {
  std::vector<std::unique_ptr<Program>> programs;
  std::vector<BareSchedule> schedules;
  for (Graph* subgraph : node.subgraphs()) {
    auto state = std::make_unique<State>(std::move(*subgraph), options, true);
    schedules.push_back({state->graph, state->schedule});
    programs.push_back(std::unique_ptr<Program>(new Program(std::move(state))));
  }
  add_kernels(schedules, options, pool);
  return programs;
}

Program::~Program() = default;

const Graph& Program::graph() const { return state_->graph; }

void Program::find_subgraphs(MovedGraphs& moved) const {
  for (const ScheduledNode& scheduled : state_->schedule.nodes) {
    for (size_t i = 0; i < scheduled.subprograms.size(); ++i) {
      moved[scheduled.node->subgraphs()[i]] = &scheduled.subprograms[i]->graph();
      scheduled.subprograms[i]->find_subgraphs(moved);
    }
  }
}

std::vector<DeclinedRewrite> Program::declined_rewrites() const {
  std::vector<DeclinedRewrite> declined = state_->declined;
  for (const ScheduledNode& scheduled : state_->schedule.nodes) {
    for (const auto& subprogram : scheduled.subprograms)
      std::ranges::move(subprogram->declined_rewrites(), std::back_inserter(declined));
  }
  return declined;
}

void Program::release_memory() const {
  state_->executors.clear();
  state_->plans.clear();
  state_->open_plans.clear();
  state_->batches.release_memory();
  state_->slicer.release_memory();
  state_->padding.release_memory();
  state_->buffers.clear();
  for (const ScheduledNode& scheduled : state_->schedule.nodes) {
    for (const auto& subprogram : scheduled.subprograms) subprogram->release_memory();
    if (const auto* region = scheduled.node->as<Region>()) region->release_memory();
  }
}

bool Program::takes_from_device(size_t input, int device) const {
  const Wire& wire = *state_->graph.inputs()[input];
  return !wire.is_graph_output() && std::ranges::all_of(wire.uses(), [&](const Use& use) {
    return use.node->as<Region>() && use.node->as<Region>()->device() == device;
  });
}

std::span<const GraphState> Program::states() const { return state_->schedule.states; }

std::vector<Value> Program::run(std::span<const Value> inputs, const RunContext& context) const {
  State& state = *state_;
  require(inputs.size() == state.schedule.inputs.size(), "the graph '{}' takes {} values, but is given {}",
          state.graph.name, state.schedule.inputs.size(), inputs.size());
  std::vector<size_t> in_place;
  if (!context.outputs.empty()) in_place.reserve(state.schedule.states.size());
  for (size_t i = 0; i < state.schedule.states.size(); ++i) {
    if (is_bound_in_place(state.schedule.states[i], inputs, context.outputs)) in_place.push_back(i);
  }
  const auto run_at_once = [&](std::span<const Value> values, const RunContext& own) {
    return state.run_at_once(values, own, in_place);
  };
  const std::shared_ptr<const SlicePlan> slices =
      in_place.empty() ? state.slicer.plan_for(inputs, context) : nullptr;
  return slices ? state.slicer.run(*slices, inputs, context, run_at_once) : run_at_once(inputs, context);
}

}  // namespace sardonyx
