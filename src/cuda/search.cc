#include "cuda/search.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "cuda/status.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

using gpu::Routine;
using Duration = std::chrono::steady_clock::duration;

/// In elements.
struct Sizes {
  gpu::Type type;
  int64_t x, weights, bias, y;
  bool has_addend;
};

/// The longest of all if the routine fails or cannot be recorded.
Duration time_routine(const Routine& routine, Stream& stream, const Routine::Arguments& arguments) {
  constexpr int kCallsInRound = 6;
  constexpr int kRounds = 4;
  std::unique_ptr<Recording> round;
  try {
    routine.enqueue(stream, arguments);
    // Called directly, a small convolution takes less time than its launch.
    round = stream.record([&] {
      for (int call = 0; call < kCallsInRound; ++call) routine.enqueue(stream, arguments);
    });
  } catch (const Error&) {
    round = nullptr;
  }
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

std::shared_ptr<const Routine> choose(const Routines& candidates, const Sizes& sizes, Device& device,
                                      CudaStream& stream) {
  if (candidates.size() < 2) return candidates.empty() ? nullptr : candidates.front();
  std::vector<std::shared_ptr<void>> blocks;
  const auto zeros = [&](size_t bytes) {
    void* block = blocks.emplace_back(device.allocate(bytes)).get();
    if (block) check(cudaMemsetAsync(block, 0, bytes, stream.handle()), "clear memory");
    return block;
  };
  const auto tensor = [&](int64_t count) {
    return zeros(count * (sizes.type == gpu::Type::kFloat32 ? 4 : 2));
  };
  size_t workspace_bytes = 1;
  for (const auto& candidate : candidates)
    workspace_bytes = std::max(workspace_bytes, candidate->workspace_bytes());
  const Routine::Arguments arguments{.x = tensor(sizes.x),
                                     .weights = tensor(sizes.weights),
                                     .bias = tensor(sizes.bias),
                                     .addend = sizes.has_addend ? tensor(sizes.y) : nullptr,
                                     .y = tensor(sizes.y),
                                     .workspace = zeros(workspace_bytes)};
  stream.synchronize();
  if (std::ranges::count(blocks, nullptr) > 0) return candidates.front();

  std::vector<Duration> times;
  for (const auto& candidate : candidates) times.push_back(time_routine(*candidate, stream, arguments));
  return candidates[std::ranges::min_element(times) - times.begin()];
}

}  // namespace

std::shared_ptr<const Routine> fastest(const Routines& candidates, const gpu::ConvProblem& problem,
                                       Device& device, CudaStream& stream) {
  const auto volume = [&](int64_t count, const std::array<int64_t, 3>& spatial) {
    return std::accumulate(spatial.begin(), spatial.begin() + problem.spatial_rank, count, std::multiplies());
  };
  return choose(candidates,
                {.type = problem.type,
                 .x = volume(problem.batch * problem.channels, problem.input),
                 .weights = volume(problem.filters * (problem.channels / problem.groups), problem.kernel),
                 .bias = problem.filters,
                 .y = volume(problem.batch * problem.filters, problem.output),
                 .has_addend = problem.finish.has_addend},
                device, stream);
}

std::shared_ptr<const Routine> fastest(const Routines& candidates, const gpu::ProductProblem& problem,
                                       Device& device, CudaStream& stream) {
  return choose(candidates,
                {.type = problem.type,
                 .x = (problem.count - 1) * problem.x_stride + problem.rows * problem.depth,
                 .weights = (problem.count - 1) * problem.weights_stride + problem.depth * problem.columns,
                 .bias = problem.columns,
                 .y = problem.count * problem.rows * problem.columns,
                 .has_addend = problem.finish.has_addend},
                device, stream);
}

}  // namespace sardonyx::cuda
