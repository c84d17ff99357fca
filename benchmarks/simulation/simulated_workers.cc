#include "simulated_workers.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <numeric>
#include <queue>

#include "base/platform/memory.h"
#include "cpu/product/gemm.h"

namespace sardonyx::simulation {
namespace {

// Assumed costs, in seconds: starting and ending a loop, each thread in it, and taking another's task.
constexpr double kBarrier = 1e-6;
constexpr double kBarrierPerThread = 0.05e-6;
constexpr double kTheft = 0.2e-6;
constexpr double kNotTimed = std::numeric_limits<double>::infinity();

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

SimulatedWorkers::SimulatedWorkers(int threads) : threads_(threads), ballast_(2 * cpu::l2_cache_bytes(), 1) {}

void SimulatedWorkers::empty_cache() {
  const volatile char* bytes = ballast_.data();
  for (size_t i = 0; i < ballast_.size(); i += kCacheLine) static_cast<void>(bytes[i]);
}

bool SimulatedWorkers::try_run(int64_t count, FunctionRef<void(int64_t, int)> body) {
  if (is_in_task_ || depth_ == 0 || threads_ == 1) return false;
  const double loop_start = now();
  std::vector<Loop>& loops = steps_[next_step_].loops;
  if (next_loop_ == loops.size()) loops.emplace_back(count, kNotTimed);
  Loop& loop = loops[next_loop_++];
  const int64_t width = std::min<int64_t>(count, threads_);
  is_in_task_ = true;
  for (int thread = 0; thread < width; ++thread) {
    // Another core would not find what this one has just read.
    empty_cache();
    const cpu::Range share = cpu::share_of(count, width, thread);
    for (int64_t task = share.begin; task < share.end; ++task) {
      const double start = now();
      body(task, thread);
      loop.at(task) = std::min(loop.at(task), now() - start);
    }
  }
  is_in_task_ = false;
  serial_start_ += now() - loop_start;
  return true;
}

void SimulatedWorkers::before_step(const StepRecord& /*step*/) { begin_step(); }

void SimulatedWorkers::after_step(const StepRecord& step) {
  end_step(step.node.op_type + ", " + std::string(step.kernel));
}

void SimulatedWorkers::begin_step() {
  if (depth_++ > 0) return;
  if (next_step_ == steps_.size()) steps_.push_back({.serial_time = kNotTimed});
  next_loop_ = 0;
  serial_start_ = now();
}

void SimulatedWorkers::end_step(std::string kernel) {
  if (--depth_ > 0) return;
  TimedStep& timed = steps_[next_step_++];
  timed.serial_time = std::min(timed.serial_time, now() - serial_start_);
  timed.kernel = std::move(kernel);
}

/// As the real workers do, each thread takes its own share of the tasks, and then what is left of the next.
double SimulatedWorkers::time_of(const Loop& loop) const {
  const int64_t width = std::min<int64_t>(std::ssize(loop), threads_);
  std::vector<cpu::Range> shares;
  using FreeThread = std::pair<double, int64_t>;
  std::priority_queue<FreeThread, std::vector<FreeThread>, std::greater<>> free_threads;
  for (int64_t thread = 0; thread < width; ++thread) {
    shares.push_back(cpu::share_of(std::ssize(loop), width, thread));
    free_threads.emplace(0, thread);
  }
  double end = 0;
  for (size_t taken = 0; taken < loop.size(); ++taken) {
    const auto [start, thread] = free_threads.top();
    free_threads.pop();
    int64_t owner = thread;
    while (shares[owner].size() == 0) owner = (owner + 1) % width;
    const double finish = start + loop[shares[owner].begin++] + (owner == thread ? 0 : kTheft);
    free_threads.emplace(finish, thread);
    end = std::max(end, finish);
  }
  return end + kBarrier + kBarrierPerThread * static_cast<double>(width);
}

std::map<std::string, Cost> SimulatedWorkers::costs() const {
  std::map<std::string, Cost> costs;
  for (const TimedStep& step : steps_) {
    Cost& cost = costs[step.kernel];
    cost.time += step.serial_time;
    cost.work += step.serial_time;
    for (const Loop& loop : step.loops) {
      cost.time += time_of(loop);
      cost.work += std::reduce(loop.begin(), loop.end());
    }
  }
  return costs;
}

}  // namespace sardonyx::simulation
