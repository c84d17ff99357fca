#include "sardonyx/tools/processor.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/copy.h"
#include "base/platform/thread_pool.h"
#include "cpu/cpu_provider.h"
#include "cpu/kernels/kernels.h"

namespace sardonyx {
namespace {

double best_seconds(ThreadPool& pool, int64_t tasks, FunctionRef<void(int64_t, int)> task) {
  // Long enough for the system to move new threads onto cores of their own.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  std::chrono::duration<double> best = std::chrono::hours(1);
  while (std::chrono::steady_clock::now() < deadline) {
    const auto start = std::chrono::steady_clock::now();
    pool.for_each(tasks, task);
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace

CpuLimits measure_cpu_limits(int threads) {
  const cpu::Kernels kernels = default_kernels();
  ThreadPool pool(threads);

  constexpr int64_t kVectorsPerTask = 24'000'000;
  const double spinning = best_seconds(
      pool, pool.threads(), [&](int64_t, int) { kernels.spin_multiply_adds(kVectorsPerTask, 0.5F); });

  // A weighted sum of long rows reads several places in turn, which is the fastest way that a step has.
  constexpr int64_t kTasks = 512;
  constexpr int64_t kRows = 4;
  constexpr int64_t kLength = 1984;
  constexpr int64_t kPitch = 32 * kLength;
  const Tensor memory = zeros(DType::kFloat32, {kTasks, kRows, kPitch});
  const std::vector<float> weights(kRows);
  const double reading = best_seconds(pool, kTasks, [&](int64_t task, int) {
    float sums[kLength];
    const float* rows = memory.data<float>() + task * kRows * kPitch;
    for (int64_t first = 0; first < kPitch; first += kLength)
      kernels.weigh_rows(weights.data(), rows + first, kPitch, kRows, kLength, sums);
  });
  return {2.0 * kVectorsPerTask * kernels.lanes * pool.threads() / spinning,
          static_cast<double>(memory.byte_size()) / reading};
}

}  // namespace sardonyx
