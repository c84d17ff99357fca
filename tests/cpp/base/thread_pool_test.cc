// Tasks write to plain memory on purpose: ThreadSanitizer then reports any ordering that the pool fails to
// give.
#include "base/platform/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <latch>
#include <numeric>
#include <set>
#include <stdexcept>
#include <thread>

#include "base/interruption.h"
#include "sardonyx/error.h"

namespace sardonyx {
namespace {

bool runs_each_task_once(ThreadPool& pool, int64_t count) {
  std::vector<int> calls(count);
  pool.for_each(count, [&](int64_t task, int) { ++calls.at(task); });
  return std::ranges::count(calls, 1) == count;
}

/// Calls the body on every thread of the pool. It never returns if a worker fails to wake.
void on_every_thread(ThreadPool& pool, FunctionRef<void(int thread)> body) {
  std::latch arrived(pool.threads());
  pool.for_each(pool.threads(), [&](int64_t, int thread) {
    arrived.arrive_and_wait();
    body(thread);
  });
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {0, 1, 2, 5}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 200; ++count) ASSERT_TRUE(runs_each_task_once(pool, count)) << threads;
  }
}

TEST(ThreadPool, GivesEachThreadScratchMemoryOfItsOwn) {
  ThreadPool pool(4);
  std::vector<int64_t> sums(pool.threads());
  for (int loop = 0; loop < 100; ++loop) {
    pool.for_each(1000, [&](int64_t task, int thread) { sums.at(thread) += task; });
  }
  EXPECT_EQ(std::reduce(sums.begin(), sums.end()), 100 * (999 * 1000 / 2));
}

TEST(ThreadPool, WakesEveryWorkerFromSleep) {
  ThreadPool pool(4);
  const std::vector<int> workers = pool.worker_ids();
  std::set<int> expected(workers.begin(), workers.end());
  expected.insert(system_thread_id());
  ASSERT_EQ(expected.size(), 4U);
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::vector<int> ids(pool.threads());
    on_every_thread(pool, [&](int thread) { ids.at(thread) = system_thread_id(); });
    EXPECT_EQ(std::set<int>(ids.begin(), ids.end()), expected);
  }
}

TEST(ThreadPool, CoversALoopWithRanges) {
  ThreadPool pool(3);
  for (const int64_t count : {0, 1, 7, 1000}) {
    for (const int64_t cost : {0, 1, 1 << 10, 1 << 30}) {
      std::vector<int> visits(count);
      pool.for_ranges(count, cost, [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item) ++visits.at(item);
      });
      EXPECT_EQ(std::ranges::count(visits, 1), count) << cost;
    }
  }
}

TEST(ThreadPool, RunsANestedLoopOnItsCaller) {
  ThreadPool pool(3);
  on_every_thread(pool, [&](int) {
    const int caller = system_thread_id();
    int calls = 0;
    pool.for_each(50, [&](int64_t, int) { calls += system_thread_id() == caller ? 1 : 0; });
    EXPECT_EQ(calls, 50);
  });
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int count = 0; count < 300; ++count) ASSERT_TRUE(runs_each_task_once(pool, count));
    });
  }
}

TEST(ThreadPool, UsesNoMoreThreadsThanALoopHasTasks) {
  ThreadPool pool(9);
  for (int count = 2; count <= pool.threads(); ++count) {
    on_every_thread(pool, [](int) {});
    std::latch arrived(count);
    std::vector<int> calls(pool.threads());
    pool.for_each(count, [&](int64_t, int thread) {
      arrived.arrive_and_wait();
      ++calls.at(thread);
    });
    EXPECT_EQ(std::count(calls.begin(), calls.begin() + count, 1), count);
  }
}

// Each loop goes on until both have two workers, so neither ends if the first keeps them all.
TEST(ThreadPool, DealsItsWorkersOutAmongConcurrentLoops) {
  struct Served {};
  ThreadPool pool(6);
  std::array<std::atomic<unsigned>, 2> threads_seen{};
  const auto is_served = [](const std::atomic<unsigned>& threads) {
    return std::popcount(threads.load()) >= 3;
  };
  const auto run_until_both_are_served = [&](size_t loop) {
    const auto task = [&](int64_t, int thread) {
      threads_seen.at(loop) |= 1U << thread;
      if (std::ranges::all_of(threads_seen, is_served)) throw Served{};
      std::this_thread::yield();
    };
    EXPECT_THROW(pool.for_each(int64_t{1} << 40, task), Served);
  };
  const std::jthread first(run_until_both_are_served, 0);
  while (std::popcount(threads_seen[0].load()) < pool.threads()) std::this_thread::yield();
  run_until_both_are_served(1);
}

TEST(ThreadPool, PassesOnAFailureFromAnyThreadAndCarriesOn) {
  ThreadPool pool(3);
  for (int failing = 0; failing < pool.threads(); ++failing) {
    const auto body = [&](int thread) {
      if (thread == failing) throw std::domain_error("a task failed");
    };
    EXPECT_THROW(on_every_thread(pool, body), std::domain_error);
    EXPECT_TRUE(runs_each_task_once(pool, 100));
  }
}

TEST(ThreadPool, StopsEveryThreadWhenItsCallerIsInterrupted) {
  ThreadPool pool(3);
  std::atomic<bool> terminate = false;
  const std::function<void()> no_poll;
  const Interruption interruption(&terminate, no_poll);
  const auto endless = [&](int) {
    terminate = true;
    while (true) Interruption::check();
  };
  EXPECT_THROW(on_every_thread(pool, endless), Error);
  terminate = false;
  EXPECT_TRUE(runs_each_task_once(pool, 100));
}

TEST(ThreadPool, EndsWhileItsWorkersAreStillStarting) {
  for (int round = 0; round < 50; ++round) {
    ThreadPool pool(4);
    ASSERT_TRUE(runs_each_task_once(pool, 2));
  }
}

TEST(ThreadPool, StartsNewWorkersAfterAFork) {
  ThreadPool pool(3);
  on_every_thread(pool, [](int) {});
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) {
    alarm(60);
    std::atomic<int> threads = 0;
    on_every_thread(pool, [&](int) { ++threads; });
    _exit(threads == 3 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace sardonyx
