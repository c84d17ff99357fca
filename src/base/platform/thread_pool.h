#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/function_ref.h"

namespace sardonyx {

/// The number by which Linux knows the calling thread, or -1 on other systems.
int system_thread_id();

/// What a pool hands its loops to.
class Workers {
 public:
  virtual ~Workers() = default;
  /// As ThreadPool::for_each(), for two or more tasks. Returns false, having done nothing, if the caller is
  /// to run them alone.
  virtual bool try_run(int64_t count, FunctionRef<void(int64_t task, int thread)> body) = 0;
  /// As ThreadPool::worker_ids().
  virtual std::vector<int> ids() = 0;
};

/// Runs loops on the calling thread and on workers that start on first use, spin briefly between loops and
/// then sleep. Concurrent callers share the workers. A loop within a task runs on its caller alone. The first
/// exception from a task is rethrown to the caller.
class ThreadPool {
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  /// With other workers than real threads, such as simulated ones.
  ThreadPool(int threads, std::unique_ptr<Workers> workers);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// A shared pool without workers.
  static ThreadPool& serial();

  int threads() const { return threads_; }

  /// Starts the workers, and returns the system_thread_id() of each.
  std::vector<int> worker_ids();

  /// Calls body(task, thread) for each task in [0, count). No two calls at once share a `thread`, which is
  /// below threads(), so it can index scratch memory. No more threads are woken than there are tasks.
  void for_each(int64_t count, FunctionRef<void(int64_t task, int thread)> body);

  /// Calls body(begin, end) on ranges that cover [0, count). `cost` is the rough number of simple operations
  /// for one item; a loop too cheap to repay waking a worker stays on the caller.
  void for_ranges(int64_t count, int64_t cost, FunctionRef<void(int64_t begin, int64_t end)> body);

 private:
  int threads_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace sardonyx
