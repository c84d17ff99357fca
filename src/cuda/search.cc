#include "cuda/search.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <numeric>

#include "cuda/status.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

using gpu::Routine;

constexpr double kNever = std::numeric_limits<double>::infinity();

/// In elements.
struct Sizes {
  gpu::Type type;
  int64_t x, weights, bias, y;
  bool has_addend;
};

/// Of one among so many calls in a graph. Called directly, a small convolution takes less time than its
/// launch.
double seconds_of_call(const Routine& routine, Stream& stream, const Routine::Arguments& arguments,
                       int calls) {
  constexpr int kRounds = 3;
  std::unique_ptr<Recording> round;
  try {
    routine.enqueue(stream, arguments);
    round = stream.record([&] {
      for (int call = 0; call < calls; ++call) routine.enqueue(stream, arguments);
    });
  } catch (const Error&) {
    round = nullptr;
  }
  stream.synchronize();
  double least = kNever;
  for (int index = 0; round && index < kRounds; ++index) {
    const auto start = std::chrono::steady_clock::now();
    round->replay();
    stream.synchronize();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least / calls;
}

std::vector<double> time_all(const Routines& candidates, const Sizes& sizes, Device& device,
                             CudaStream& stream) {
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
  std::vector<double> seconds(candidates.size(), kNever);
  if (std::ranges::count(blocks, nullptr) > 0) return seconds;

  // Short calls need to be many, to outweigh the jitter of the graph's own launch.
  constexpr int64_t kFewResults = 1 << 22;
  const int calls = sizes.y < kFewResults ? 16 : 6;
  for (size_t i = 0; i < candidates.size(); ++i)
    seconds[i] = seconds_of_call(*candidates[i], stream, arguments, calls);
  return seconds;
}

std::shared_ptr<const Routine> choose(const Routines& candidates, const Sizes& sizes, Device& device,
                                      CudaStream& stream) {
  if (candidates.size() < 2) return candidates.empty() ? nullptr : candidates.front();
  const std::vector<double> seconds = time_all(candidates, sizes, device, stream);
  return candidates[std::ranges::min_element(seconds) - seconds.begin()];
}

Sizes sizes_of(const gpu::ConvProblem& problem) {
  const auto volume = [&](int64_t count, const std::array<int64_t, 3>& spatial) {
    return std::accumulate(spatial.begin(), spatial.begin() + problem.spatial_rank, count, std::multiplies());
  };
  return {.type = problem.type,
          .x = volume(problem.batch * problem.channels, problem.input),
          .weights = volume(problem.filters * (problem.channels / problem.groups), problem.kernel),
          .bias = problem.filters,
          .y = volume(problem.batch * problem.filters, problem.output),
          .has_addend = problem.finish.has_addend};
}

}  // namespace

std::vector<double> time_routines(const Routines& candidates, const gpu::ConvProblem& problem, Device& device,
                                  CudaStream& stream) {
  return time_all(candidates, sizes_of(problem), device, stream);
}

std::shared_ptr<const Routine> fastest(const Routines& candidates, const gpu::ConvProblem& problem,
                                       Device& device, CudaStream& stream) {
  return choose(candidates, sizes_of(problem), device, stream);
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
