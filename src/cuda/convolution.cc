#include "cuda/convolution.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <numeric>
#include <utility>

#include "cuda/convolution_graph.h"
#include "cuda/status.h"

namespace sardonyx::cuda {
namespace {

using gpu::ConvProblem;
using gpu::Routine;
using Routines = std::vector<std::shared_ptr<const Routine>>;
using Duration = std::chrono::steady_clock::duration;

constexpr size_t kMostTimed = 12;

class Convolution final : public Routine {
 public:
  Convolution(const gpu::Finish& finish, Descriptor plan)
      : finish_(finish),
        plan_(std::move(plan)),
        workspace_bytes_(plan_.get_all<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0)) {}

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    auto& queue = static_cast<CudaStream&>(stream);
    const DeviceScope scope(queue.device());
    const Descriptor addresses = describe_arguments(finish_, arguments);
    const std::lock_guard lock(mutex_);
    check(cudnnBackendExecute(queue.cudnn(), plan_.handle(), addresses.handle()), "convolve");
  }

 private:
  gpu::Finish finish_;
  Descriptor plan_;
  size_t workspace_bytes_;
  /// Threads may not execute one plan at once, even with handles of their own.
  mutable std::mutex mutex_;
};

bool is_acceptable(const Descriptor& configuration, const ConvProblem& problem) {
  const Descriptor engine =
      configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto is_inexact = [&](cudnnBackendNumericalNote_t note) {
    // Tensor cores take float32 only as TF32.
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      return problem.type == gpu::Type::kFloat32 && !problem.allows_tf32;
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

std::vector<Descriptor> ranked_configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  ranking.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph).set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  if (!ranking.try_finalize()) return {};
  return ranking.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                           ranking.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

/// At most `wanted`, the most promising first.
Routines find_candidates(cudnnHandle_t cudnn, const ConvProblem& problem, size_t most_workspace,
                         size_t wanted) {
  const std::vector<Descriptor> operations = describe_operations(problem);
  if (operations.empty()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, cudnn).set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  if (!graph.try_finalize()) return {};

  Routines candidates;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : ranked_configurations(graph, mode)) {
      if (!is_acceptable(configuration, problem)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, cudnn)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.try_finalize()) continue;
      auto candidate = std::make_shared<Convolution>(problem.finish, std::move(plan));
      if (candidate->workspace_bytes() <= most_workspace) candidates.push_back(std::move(candidate));
      if (candidates.size() == wanted) return candidates;
    }
  }
  return candidates;
}

/// The longest of all if the routine cannot be recorded.
Duration time_routine(const Routine& routine, Stream& stream, const Routine::Arguments& arguments) {
  constexpr int kCallsInRound = 4;
  constexpr int kRounds = 3;
  routine.enqueue(stream, arguments);
  // Called directly, a small convolution takes less time than its launch.
  const std::unique_ptr<Recording> round = stream.record([&] {
    for (int call = 0; call < kCallsInRound; ++call) routine.enqueue(stream, arguments);
  });
  stream.synchronize();
  Duration least = Duration::max();
  for (int index = 0; round && index < kRounds; ++index) {
    const auto start = std::chrono::steady_clock::now();
    round->replay();
    stream.synchronize();
    least = std::min(least, std::chrono::steady_clock::now() - start);
  }
  return least;
}

/// The first, if there is no memory in which to time them.
std::shared_ptr<const Routine> fastest(const Routines& candidates, Device& device, CudaStream& stream,
                                       const ConvProblem& problem) {
  std::vector<std::shared_ptr<void>> blocks;
  const auto zeros = [&](size_t bytes) {
    void* block = blocks.emplace_back(device.allocate(bytes)).get();
    if (block) check(cudaMemsetAsync(block, 0, bytes, stream.handle()), "clear memory");
    return block;
  };
  const auto tensor = [&](int64_t count, const std::array<int64_t, 3>& spatial) {
    count =
        std::accumulate(spatial.begin(), spatial.begin() + problem.spatial_rank, count, std::multiplies());
    return zeros(count * (problem.type == gpu::Type::kFloat32 ? 4 : 2));
  };
  size_t workspace_bytes = 1;
  for (const auto& candidate : candidates)
    workspace_bytes = std::max(workspace_bytes, candidate->workspace_bytes());
  const Routine::Arguments arguments{
      .x = tensor(problem.batch * problem.channels, problem.input),
      .weights = tensor(problem.filters * (problem.channels / problem.groups), problem.kernel),
      .bias = tensor(problem.filters, {1, 1, 1}),
      .addend = problem.finish.has_addend ? tensor(problem.batch * problem.filters, problem.output) : nullptr,
      .y = tensor(problem.batch * problem.filters, problem.output),
      .workspace = zeros(workspace_bytes)};
  stream.synchronize();
  if (std::ranges::count(blocks, nullptr) > 0) return candidates.front();

  std::vector<Duration> times;
  for (const auto& candidate : candidates) times.push_back(time_routine(*candidate, stream, arguments));
  return candidates[std::ranges::min_element(times) - times.begin()];
}

}  // namespace

std::shared_ptr<const Routine> prepare_convolution(Device& device, CudaStream& stream,
                                                   const ConvProblem& problem, size_t most_workspace) {
  const Routines candidates =
      find_candidates(stream.cudnn(), problem, most_workspace, problem.searches ? kMostTimed : 1);
  if (candidates.empty()) return nullptr;
  return candidates.size() == 1 ? candidates.front() : fastest(candidates, device, stream, problem);
}

}  // namespace sardonyx::cuda
