#include "runtime/program.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "passes/pipeline.h"
#include "runtime/executor.h"
#include "runtime/reshape_guard.h"

namespace sardonyx {
namespace {

constexpr size_t kMostCachedPlans = 64;

Graph rewritten(Graph graph, const ProgramOptions& options) {
  optimize(graph, options.optimization);
  if (options.optimization != OptimizationLevel::kNone) {
    for (const auto& provider : options.providers) provider->rewrite(graph, options.optimization);
  }
  graph.remove_unused();
  return graph;
}

}  // namespace

struct Program::State {
  State(Graph source, const ProgramOptions& options, ThreadPool& pool)
      : providers(options.providers),
        guard(options.optimization == OptimizationLevel::kNone ? ReshapeGuard() : ReshapeGuard(source)),
        graph(rewritten(std::move(source), options)),
        schedule(graph, options, pool) {}

  std::unique_ptr<Executor> take_executor() {
    {
      const std::lock_guard lock(mutex);
      if (!idle_executors.empty()) {
        std::unique_ptr<Executor> executor = std::move(idle_executors.back());
        idle_executors.pop_back();
        return executor;
      }
    }
    return std::make_unique<Executor>(schedule, buffers);
  }

  std::shared_ptr<const Plan> plan_for(std::span<const Value> inputs, int threads) {
    {
      const std::lock_guard lock(mutex);
      const auto cached =
          std::ranges::find_if(plans, [&](const auto& plan) { return plan->fits(inputs, threads); });
      if (cached != plans.end()) {
        plans.splice(plans.begin(), plans, cached);
        return plans.front();
      }
    }
    guard.check(inputs);
    auto plan = std::make_shared<const Plan>(make_plan(schedule, inputs, threads));
    const std::lock_guard lock(mutex);
    plans.push_front(plan);
    if (plans.size() > kMostCachedPlans) plans.pop_back();
    return plan;
  }

  /// Kernels may point into their provider.
  std::vector<std::shared_ptr<const Provider>> providers;
  ReshapeGuard guard;
  Graph graph;
  Schedule schedule;
  BufferPool buffers;

  std::mutex mutex;
  /// The most recently used comes first.
  std::list<std::shared_ptr<const Plan>> plans;
  std::vector<std::unique_ptr<Executor>> idle_executors;
};

Program::Program(Graph graph, const ProgramOptions& options, ThreadPool& pool)
    : state_(std::make_unique<State>(std::move(graph), options, pool)) {}

Program::~Program() = default;

const Graph& Program::graph() const { return state_->graph; }

std::vector<Value> Program::run(std::span<const Value> inputs, const RunContext& context) const {
  State& state = *state_;
  require(inputs.size() == state.schedule.inputs.size(), "the graph '{}' takes {} values, but is given {}",
          state.graph.name, state.schedule.inputs.size(), inputs.size());
  std::unique_ptr<Executor> executor = state.take_executor();
  if (!executor->plan() || !executor->plan()->fits(inputs, context.pool.threads())) {
    executor->use(state.plan_for(inputs, context.pool.threads()));
  }
  std::vector<Value> outputs = executor->run(inputs, context);
  state.buffers.age();
  const std::lock_guard lock(state.mutex);
  state.idle_executors.push_back(std::move(executor));
  return outputs;
}

}  // namespace sardonyx
