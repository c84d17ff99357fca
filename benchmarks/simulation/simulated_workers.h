#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/platform/thread_pool.h"
#include "runtime/program.h"

namespace sardonyx::simulation {

/// In seconds.
struct Cost {
  /// From start to end, on the simulated cores.
  double time = 0;
  /// The sum over all threads, without waiting.
  double work = 0;
};

/// Runs a pool's tasks one after another and times each, to tell how long real threads would take. Every run
/// must be the same: each task's time is its least over the runs.
class SimulatedWorkers final : public Workers, public StepObserver {
 public:
  explicit SimulatedWorkers(int threads);

  void start_run() { next_step_ = 0; }
  /// For a run that is not observed, and counts as one step.
  void begin_step();
  void end_step(std::string kernel);
  /// By kernel.
  std::map<std::string, Cost> costs() const;

  bool try_run(int64_t count, FunctionRef<void(int64_t task, int thread)> body) override;
  std::vector<int> ids() override { return {}; }
  void before_step(const StepRecord& step) override;
  void after_step(const StepRecord& step) override;

 private:
  /// The time of each task.
  using Loop = std::vector<double>;
  struct TimedStep {
    std::string kernel;
    /// What the caller does alone.
    double serial_time;
    std::vector<Loop> loops;
  };

  double time_of(const Loop& loop) const;
  void empty_cache();

  int threads_;
  std::vector<TimedStep> steps_;
  size_t next_step_ = 0;
  size_t next_loop_ = 0;
  /// When the step began, plus the time that its loops have taken.
  double serial_start_ = 0;
  /// Of the steps under way. Those of a subgraph count as part of its node.
  int depth_ = 0;
  bool is_in_task_ = false;
  std::vector<char> ballast_;
};

}  // namespace sardonyx::simulation
