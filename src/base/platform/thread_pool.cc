#include "base/platform/thread_pool.h"

#include <unistd.h>

#include <algorithm>

#include "base/interruption.h"
#include "base/platform/worker_team.h"

namespace sardonyx {

int system_thread_id() {
#ifdef __linux__
  return gettid();
#else
  return -1;
#endif
}

ThreadPool::ThreadPool(int threads)
    : ThreadPool(std::max(threads, 1), threads > 1 ? make_worker_team(threads) : nullptr) {}

ThreadPool::ThreadPool(int threads, std::unique_ptr<Workers> workers)
    : threads_(threads), workers_(std::move(workers)) {}

ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::serial() {
  static ThreadPool pool(1);
  return pool;
}

std::vector<int> ThreadPool::worker_ids() { return workers_ ? workers_->ids() : std::vector<int>(); }

void ThreadPool::for_each(int64_t count, FunctionRef<void(int64_t, int)> body) {
  if (count > 1 && workers_ && workers_->try_run(count, body)) return;
  for (int64_t task = 0; task < count; ++task) {
    if (task > 0) Interruption::check();
    body(task, 0);
  }
}

void ThreadPool::for_ranges(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  WorkLimit::spend(static_cast<double>(count) * static_cast<double>(std::max<int64_t>(cost, 0)));
  constexpr int64_t kLeastCostOfRange = 16384;
  constexpr int64_t kRangesPerThread = 4;
  constexpr int64_t kMostRanges = 1 << 16;
  // A run can be interrupted only between ranges.
  constexpr int64_t kMostCostOfRange = int64_t{1} << 26;
  const auto ranges_of = [&](int64_t limit) {
    return count / std::max<int64_t>(1, limit / std::max<int64_t>(cost, 1));
  };
  const int64_t for_threads =
      workers_ ? std::min(ranges_of(kLeastCostOfRange), threads_ * kRangesPerThread) : 1;
  const int64_t ranges =
      std::max({for_threads, std::min(ranges_of(kMostCostOfRange), kMostRanges), int64_t{1}});
  for_each(ranges, [&](int64_t range, int) { body(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace sardonyx
