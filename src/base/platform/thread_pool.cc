#include "base/platform/thread_pool.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <span>
#include <thread>
#include <vector>

#include "base/interruption.h"
#include "base/platform/float_mode.h"
#include "base/platform/memory.h"

namespace sardonyx {
namespace {

// Long enough to bridge the serial steps inside a run, short enough to leave the cores alone after it.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerYield = 128;

void pause_briefly() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// How many forks lie between the first process and this one.
int fork_depth() {
  static std::atomic<int> depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

}  // namespace

int system_thread_id() {
#ifdef __linux__
  return gettid();
#else
  return -1;
#endif
}

class ThreadPool::Team {
 public:
  explicit Team(int threads) : shares_(threads) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    forget_workers_lost_in_fork();
    stopping_ = true;
    wake_workers();
    for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
  }

  /// Returns false, having done nothing, if another loop holds the workers.
  bool try_run(int64_t count, const FunctionRef<void(int64_t, int)>& body) {
    if (!try_claim()) return false;
    start_workers();
    const auto threads = static_cast<int64_t>(shares_.size());
    for (int64_t thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(count * thread / threads, std::memory_order_relaxed);
      shares_[thread].end = count * (thread + 1) / threads;
    }
    body_ = &body;
    float_mode_ = FloatMode::current();
    open_ = true;
    wake_workers();
    work(0);
    // A worker that was asleep or descheduled finds the loop closed, and nobody waits for it.
    open_ = false;
    for (int spins = 1; inside_ != 0; ++spins) {
      pause_briefly();
      if (spins % kSpinsPerYield != 0) continue;
      std::this_thread::yield();
      if (!failed_) keeping_failure(Interruption::check);
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    claimed_at_depth_.store(kUnclaimed, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

  std::vector<int> worker_ids() {
    while (!try_claim()) std::this_thread::yield();
    start_workers();
    const size_t count = workers_.size();
    claimed_at_depth_.store(kUnclaimed, std::memory_order_release);
    std::vector<int> ids;
    for (const Share& share : std::span(shares_).subspan(1, count)) {
      while (share.thread_id == 0) std::this_thread::yield();
      ids.push_back(share.thread_id);
    }
    return ids;
  }

 private:
  /// A thread starts on its own share of tasks, so that consecutive steps find their data in the same cache.
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
    std::atomic<int> thread_id = 0;
  };

  static constexpr int kUnclaimed = -1;

  /// A claim from before a fork belongs to a thread that is not in this process.
  bool try_claim() {
    return claimed_at_depth_.exchange(fork_depth(), std::memory_order_acquire) != fork_depth();
  }

  void forget_workers_lost_in_fork() {
    if (std::exchange(born_at_depth_, fork_depth()) == fork_depth()) return;
    workers_.clear();
    open_ = false;
    failed_ = false;
    error_ = nullptr;
    inside_ = 0;
    started_ = 0;
    for (Share& share : shares_) share.thread_id = 0;
  }

  void start_workers() {
    forget_workers_lost_in_fork();
    const auto entry = [](void* team) -> void* {
      static_cast<Team*>(team)->serve();
      return nullptr;
    };
    while (workers_.size() + 1 < shares_.size()) {
      pthread_t worker{};
      // If the system refuses a thread, the others take its share.
      if (pthread_create(&worker, nullptr, entry, this) != 0) return;
      workers_.push_back(worker);
    }
  }

  void wake_workers() {
    ++epoch_;
    epoch_.notify_all();
  }

  void serve() {
    const int thread = ++started_;
    shares_[thread].thread_id = system_thread_id();
    // A worker gives up a long task once the loop has failed.
    const std::function<void()> no_poll;
    const Interruption interruption(&failed_, no_poll);
    for (int seen = epoch_; !stopping_; seen = await_epoch_after(seen)) {
      ++inside_;
      if (open_) work(thread);
      --inside_;
    }
  }

  int await_epoch_after(int seen) const {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 1; epoch_ == seen; ++spins) {
      pause_briefly();
      if (spins % kSpinsPerYield != 0) continue;
      if (std::chrono::steady_clock::now() > deadline) {
        epoch_.wait(seen);
      } else {
        std::this_thread::yield();
      }
    }
    return epoch_;
  }

  void work(int thread) {
    const FloatMode mode(float_mode_);
    keeping_failure([&] {
      for (size_t step = 0; step < shares_.size(); ++step) {
        Share& share = shares_[(thread + step) % shares_.size()];
        for (int64_t task = share.next++; task < share.end && !failed_; task = share.next++) {
          if (thread == 0) Interruption::check();
          (*body_)(task, thread);
        }
      }
    });
  }

  template <class Body>
  void keeping_failure(const Body& body) {
    try {
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  std::vector<Share> shares_;
  std::vector<pthread_t> workers_;
  int born_at_depth_ = fork_depth();
  const FunctionRef<void(int64_t, int)>* body_ = nullptr;
  FloatMode::Bits float_mode_ = 0;
  std::exception_ptr error_;
  std::atomic<int> epoch_ = 0;
  std::atomic<int> inside_ = 0;
  std::atomic<int> started_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<int> claimed_at_depth_ = kUnclaimed;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
};

ThreadPool::ThreadPool(int threads)
    : threads_(std::max(threads, 1)), team_(threads > 1 ? std::make_unique<Team>(threads) : nullptr) {}

ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::serial() {
  static ThreadPool pool(1);
  return pool;
}

std::vector<int> ThreadPool::worker_ids() { return team_ ? team_->worker_ids() : std::vector<int>(); }

void ThreadPool::for_each(int64_t count, FunctionRef<void(int64_t, int)> body) {
  if (count > 1 && team_ && team_->try_run(count, body)) return;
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
  const int64_t for_threads = team_ ? std::min(ranges_of(kLeastCostOfRange), threads_ * kRangesPerThread) : 1;
  const int64_t ranges =
      std::max({for_threads, std::min(ranges_of(kMostCostOfRange), kMostRanges), int64_t{1}});
  for_each(ranges, [&](int64_t range, int) { body(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace sardonyx
