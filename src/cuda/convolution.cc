#include "cuda/convolution.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <numeric>
#include <utility>

#include "cuda/convolution_graph.h"
#include "cuda/convolution_plans.h"
#include "cuda/status.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

using gpu::ConvProblem;
using gpu::Routine;
using Routines = std::vector<std::shared_ptr<const Routine>>;
using Duration = std::chrono::steady_clock::duration;

constexpr size_t kMostTimed = 12;

class Convolution final : public Routine {
 public:
  Convolution(const gpu::Finish& finish, ConvolutionPlan plan) : finish_(finish), plan_(std::move(plan)) {}

  size_t workspace_bytes() const override { return plan_.workspace_bytes; }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    auto& queue = static_cast<CudaStream&>(stream);
    const DeviceScope scope(queue.device());
    const Descriptor addresses = describe_arguments(finish_, arguments);
    const std::lock_guard lock(mutex_);
    check(cudnnBackendExecute(queue.cudnn(), plan_.descriptor.handle(), addresses.handle()), "convolve");
  }

 private:
  gpu::Finish finish_;
  ConvolutionPlan plan_;
  /// Threads may not execute one plan at once, even with handles of their own.
  mutable std::mutex mutex_;
};

/// The longest of all if the routine fails or cannot be recorded.
Duration time_routine(const Routine& routine, Stream& stream, const Routine::Arguments& arguments) {
  constexpr int kCallsInRound = 4;
  constexpr int kRounds = 3;
  try {
    routine.enqueue(stream, arguments);
  } catch (const Error&) {
    return Duration::max();
  }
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
  Routines candidates;
  for (const ConvolutionPlan& plan :
       find_plans(stream.cudnn(), problem, most_workspace, problem.searches ? kMostTimed : 1))
    candidates.push_back(std::make_shared<Convolution>(problem.finish, plan));
  if (candidates.empty()) return nullptr;
  return candidates.size() == 1 ? candidates.front() : fastest(candidates, device, stream, problem);
}

}  // namespace sardonyx::cuda
