// No loop makes all threads write to one cache line, since such writes take turns: each thread has its own
// share of tasks and its own flag, and the rest is only read until the loop ends.

#include "base/platform/worker_team.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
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

using TaskBody = FunctionRef<void(int64_t, int)>;

// Long enough to bridge the serial steps inside a run, short enough to leave the cores alone after it.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerYield = 128;

thread_local bool is_in_task = false;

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

/// What a group of workers waits on between loops.
class alignas(kCacheLine) Bell {
 public:
  int rings() const { return rings_; }

  void ring() {
    ++rings_;
    if (sleepers_ != 0) rings_.notify_all();
  }

  void await_ring_after(int seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 1; rings_ == seen; ++spins) {
      pause_briefly();
      if (spins % kSpinsPerYield != 0) continue;
      if (std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
        continue;
      }
      ++sleepers_;
      rings_.wait(seen);
      --sleepers_;
    }
  }

  void forget_sleepers() { sleepers_ = 0; }

 private:
  std::atomic<int> rings_ = 0;
  std::atomic<int> sleepers_ = 0;
};

/// The tasks of one caller. Only a thread that has found it open may touch more than its atomics.
class alignas(kCacheLine) SharedLoop {
 public:
  bool try_claim() { return !is_claimed_.exchange(true, std::memory_order_acquire); }

  /// Ends the claim, and returns the first exception from a task.
  std::exception_ptr release() {
    std::exception_ptr error = std::exchange(error_, nullptr);
    wanted_workers_.store(0, std::memory_order_relaxed);
    failed_.store(false, std::memory_order_relaxed);
    is_claimed_.store(false, std::memory_order_release);
    return error;
  }

  void open(int64_t count, int threads, const TaskBody& body) {
    // Most loops of a large team are never claimed.
    if (!shares_) shares_ = std::make_unique<std::vector<Share>>(threads);
    const auto width = static_cast<int>(std::min<int64_t>(count, threads));
    for (int i = 0; i < width; ++i) {
      (*shares_)[i].next.store(count * i / width, std::memory_order_relaxed);
      (*shares_)[i].end = count * (i + 1) / width;
    }
    width_ = width;
    body_ = &body;
    float_mode_ = FloatMode::current();
    wanted_workers_ = width - 1;
  }

  /// Zero unless the loop is open.
  int wanted_workers() const { return wanted_workers_; }
  const std::atomic<bool>& failed() const { return failed_; }

  /// Takes tasks while `carries_on`. The thread that finds none left closes the loop.
  template <class CarriesOn>
  void work(int thread, const CarriesOn& carries_on) {
    const FloatMode mode(float_mode_);
    is_in_task = true;
    keeping_failure([&] {
      for (int step = 0; step < width_; ++step) {
        Share& share = (*shares_)[(thread + step) % width_];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          if (wanted_workers() == 0 || !carries_on()) return;
          if (const int64_t task = share.next++; task < share.end) (*body_)(task, thread);
        }
      }
      if (wanted_workers() != 0) wanted_workers_ = 0;
    });
    is_in_task = false;
  }

  template <class Body>
  void keeping_failure(const Body& body) {
    try {
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      wanted_workers_ = 0;
    }
  }

 private:
  /// A thread starts on its own share of tasks, so that consecutive steps find their data in the same cache.
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  /// One pointer, which a fork cannot find half written.
  std::unique_ptr<std::vector<Share>> shares_;
  int width_ = 0;
  std::atomic<int> wanted_workers_ = 0;
  const TaskBody* body_ = nullptr;
  FloatMode::Bits float_mode_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(kCacheLine) std::atomic<bool> is_claimed_ = false;
};

class WorkerTeam final : public Workers {
 public:
  explicit WorkerTeam(int threads)
      : threads_(threads), members_(threads), loops_(threads), bells_(bells_for(threads - 1)) {
    handles_.reserve(threads);
  }
  WorkerTeam(const WorkerTeam&) = delete;
  WorkerTeam& operator=(const WorkerTeam&) = delete;

  ~WorkerTeam() override {
    if (started_at_depth_ != fork_depth()) return;
    stopping_ = true;
    for (Bell& bell : bells_) bell.ring();
    for (const pthread_t handle : handles_) pthread_join(handle, nullptr);
  }

  bool try_run(int64_t count, TaskBody body) override {
    SharedLoop* loop = is_in_task || !try_start() ? nullptr : claim_loop();
    if (!loop) return false;
    try {
      loop->open(count, threads_, body);
    } catch (...) {
      loop->release();
      throw;
    }
    call_workers();
    loop->work(0, [] {
      Interruption::check();
      return true;
    });
    // Its core is no longer taken, so other loops may have one more worker.
    if (used_loops_ > 1) call_workers();
    await_workers(*loop);
    if (const std::exception_ptr error = loop->release()) std::rethrow_exception(error);
    return true;
  }

  std::vector<int> ids() override {
    while (!try_start()) std::this_thread::yield();
    std::vector<int> ids;
    for (const Member& member : std::span(members_).subspan(1, handles_.size())) {
      while (member.thread_id == 0) std::this_thread::yield();
      ids.push_back(member.thread_id);
    }
    return ids;
  }

 private:
  struct alignas(kCacheLine) Member {
    /// Set before the worker looks whether the loop is open, so its caller cannot miss it.
    std::atomic<const SharedLoop*> loop = nullptr;
    std::atomic<int> thread_id = 0;
  };

  struct Demand {
    int open_loops = 0;
    /// Workers 1 to this are to help.
    int workers = 0;
  };

  static constexpr int kNever = -1;

  /// Worker 1 has a bell, workers 2 and 3 the next, and so on, so that a narrow loop wakes few.
  static int bells_for(int workers) { return std::bit_width(static_cast<unsigned>(workers)); }

  /// Returns false while another thread is starting the workers. After a fork there are none, and no other
  /// caller either.
  bool try_start() {
    const int depth = fork_depth();
    if (started_at_depth_.load(std::memory_order_acquire) == depth) return true;
    if (starting_at_depth_.exchange(depth) == depth) return false;
    handles_.clear();
    joined_ = 0;
    for (SharedLoop& loop : loops_) loop.release();
    for (Bell& bell : bells_) bell.forget_sleepers();
    for (Member& member : members_) {
      member.loop = nullptr;
      member.thread_id = 0;
    }
    const auto entry = [](void* team) -> void* {
      static_cast<WorkerTeam*>(team)->serve();
      return nullptr;
    };
    // If the system refuses a thread, the others take its share.
    pthread_t handle{};
    while (std::ssize(handles_) + 1 < threads_ && pthread_create(&handle, nullptr, entry, this) == 0)
      handles_.push_back(handle);
    started_at_depth_.store(depth, std::memory_order_release);
    return true;
  }

  /// Null if there are already as many callers as threads.
  SharedLoop* claim_loop() {
    for (int index = 0; index < threads_; ++index) {
      if (!loops_[index].try_claim()) continue;
      int used = used_loops_;
      while (used <= index && !used_loops_.compare_exchange_weak(used, index + 1)) pause_briefly();
      return &loops_[index];
    }
    return nullptr;
  }

  Demand demand() const {
    Demand demand;
    for (const SharedLoop& loop : std::span(loops_).first(used_loops_)) {
      const int wanted = loop.wanted_workers();
      demand.open_loops += wanted > 0 ? 1 : 0;
      demand.workers += wanted;
    }
    // Each caller takes a core too.
    demand.workers = std::min(demand.workers, threads_ - demand.open_loops);
    return demand;
  }

  void call_workers() {
    for (Bell& bell : std::span(bells_).first(bells_for(demand().workers))) bell.ring();
  }

  /// A worker that was asleep or descheduled finds the loop closed, and nobody waits for it.
  void await_workers(SharedLoop& loop) const {
    for (const Member& member : members_) {
      for (int spins = 1; member.loop == &loop; ++spins) {
        pause_briefly();
        if (spins % kSpinsPerYield != 0) continue;
        std::this_thread::yield();
        if (!loop.failed()) loop.keeping_failure(Interruption::check);
      }
    }
  }

  /// Deals the workers out to the open loops in turn. Null if this one is not needed.
  SharedLoop* choose_loop(int thread) {
    const Demand now = demand();
    if (thread > now.workers) return nullptr;
    int turn = thread % now.open_loops;
    SharedLoop* chosen = nullptr;
    for (SharedLoop& loop : std::span(loops_).first(used_loops_)) {
      if (loop.wanted_workers() == 0) continue;
      chosen = &loop;
      if (turn-- == 0) break;
    }
    return chosen;
  }

  void serve() {
    const int thread = ++joined_;
    Member& member = members_[thread];
    Bell& bell = bells_[bells_for(thread) - 1];
    member.thread_id = system_thread_id();
    const std::function<void()> no_poll;
    for (int seen = bell.rings(); !stopping_; seen = bell.rings()) {
      SharedLoop* loop = choose_loop(thread);
      if (!loop) {
        bell.await_ring_after(seen);
        continue;
      }
      member.loop = loop;
      if (loop->wanted_workers() != 0) {
        // A worker gives up a long task once the loop has failed.
        const Interruption interruption(&loop->failed(), no_poll);
        // A ring means that another loop has come or gone, and the workers are dealt out again.
        loop->work(thread, [&] { return bell.rings() == seen; });
      }
      member.loop.store(nullptr, std::memory_order_release);
    }
  }

  const int threads_;
  /// By thread. That of the callers is not used.
  std::vector<Member> members_;
  std::vector<SharedLoop> loops_;
  std::vector<Bell> bells_;
  std::vector<pthread_t> handles_;
  /// No loop after these has ever been claimed.
  std::atomic<int> used_loops_ = 0;
  std::atomic<int> joined_ = 0;
  std::atomic<int> starting_at_depth_ = kNever;
  std::atomic<int> started_at_depth_ = kNever;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

std::unique_ptr<Workers> make_worker_team(int threads) { return std::make_unique<WorkerTeam>(threads); }

}  // namespace sardonyx
