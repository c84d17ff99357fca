#include "cuda/convolution_plans.h"

#include <algorithm>
#include <exception>

#include "cuda/convolution_graph.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

using gpu::ConvProblem;

/// Sets the attribute if the target is given in this form.
template <class Form>
void aim(Descriptor& descriptor, Descriptor::Name name, const PlanTarget& target) {
  if (const Form* given = std::get_if<Form>(&target)) descriptor.set(name, *given);
}

/// The first engine takes nearly any problem. It heads the fallbacks, and often ends the ranking too.
bool is_generic(const Descriptor& engine) {
  return engine.get_all<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1).at(0) == 0;
}

bool is_acceptable(const Descriptor& engine, const ConvProblem& problem) {
  const auto is_inexact = [&](cudnnBackendNumericalNote_t note) {
    // Tensor cores take float32 only as TF32.
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      return problem.type == gpu::Type::kFloat32 && !problem.allows_tf32;
    // A transform spreads one NaN or huge pixel to outputs that never read it.
    if (note == CUDNN_NUMERICAL_NOTE_WINOGRAD || note == CUDNN_NUMERICAL_NOTE_FFT) return true;
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  };
  const auto numerics = engine.get_all<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                    CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviours = engine.get_all<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                     CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  // Compiling a kernel for each layer would make a model slow to start.
  return std::ranges::none_of(numerics, is_inexact) &&
         std::ranges::count(behaviours, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

std::vector<Descriptor> ranked_configurations(const PlanTarget& target, const Descriptor& graph,
                                              cudnnBackendHeurMode_t mode) {
  Descriptor ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  ranking.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph).set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  aim<Descriptor>(ranking, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, target);
  if (!ranking.try_finalize()) return {};
  return ranking.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                           ranking.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

}  // namespace

std::vector<ConvolutionPlan> find_plans(const PlanTarget& target, const ConvProblem& problem,
                                        gpu::RoutineLimits limits, size_t wanted) {
  const std::vector<Descriptor> operations = describe_operations(problem);
  if (operations.empty()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  aim<cudnnHandle_t>(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target);
  if (!graph.try_finalize()) return {};

  std::vector<ConvolutionPlan> plans;
  // One engine's failure matters only if no other can stand in.
  std::exception_ptr failure;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : ranked_configurations(target, graph, mode)) {
      const Descriptor engine =
          configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      if (!is_acceptable(engine, problem)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      aim<cudnnHandle_t>(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target);
      aim<Descriptor>(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, target);
      try {
        if (!plan.try_finalize()) continue;
      } catch (const Error&) {
        failure = std::current_exception();
        continue;
      }
      const size_t workspace = plan.get_all<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0);
      if (workspace > limits.most_workspace) continue;
      if (limits.passed_over > 0) {
        --limits.passed_over;
        continue;
      }
      plans.push_back({.descriptor = plan,
                       .workspace_bytes = workspace,
                       .is_last_resort = mode == CUDNN_HEUR_MODE_FALLBACK || is_generic(engine)});
      if (plans.size() == wanted) return plans;
    }
    // The fallbacks are too slow to be worth timing beside anything else.
    if (!plans.empty()) break;
  }
  if (plans.empty() && failure) std::rethrow_exception(failure);
  return plans;
}

}  // namespace sardonyx::cuda
