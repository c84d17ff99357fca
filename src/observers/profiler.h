#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/platform/mutex.h"
#include "observers/counters.h"
#include "observers/profile.h"
#include "runtime/program.h"
#include "sardonyx/export.h"

namespace sardonyx {

/// Collects the steps of any number of runs, concurrent ones too, in bounded memory.
class SARDONYX_API Profiler {
 public:
  class Run;

  /// `counters` are libpfm4's names of events. One that cannot be counted is no error.
  Profiler(const std::vector<std::string>& counters, size_t most_events);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// What has been recorded since the last call.
  Profile take();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t now() const { return std::chrono::nanoseconds(Clock::now() - start_).count(); }
  void record(const StepRecord* step, size_t depth, std::span<int64_t> row);
  void note_problem(size_t counter, const std::string& problem);

  const Clock::time_point start_ = Clock::now();
  const size_t most_events_;
  /// Absent where the event cannot be counted at all.
  std::vector<std::optional<CounterEvent>> counters_;
  /// Opening a process's only counter takes milliseconds, so one of each stays open.
  std::list<Counter> kept_open_;

  Mutex mutex_;
  Profile profile_;
  std::vector<int64_t> rows_;
  std::unordered_map<std::string, int64_t> step_numbers_;
};

/// Observes one run, which starts when this is made.
class Profiler::Run final : public StepObserver {
 public:
  Run(Profiler& profiler, ThreadPool& pool);

  void before_step(const StepRecord& step) override;
  void after_step(const StepRecord& step) override;
  /// Records the run as a whole.
  void finish();

 private:
  using Readings = std::vector<std::optional<CounterReading>>;

  struct Start {
    Readings readings;
    int64_t time;
  };

  void begin();
  void end(const StepRecord* step);
  Readings read_counters() const;

  Profiler& profiler_;
  const int thread_;
  /// For each event, a counter on each thread, or none.
  std::vector<std::list<Counter>> counters_;
  /// Of the run, and of each step that is under way.
  std::vector<Start> starts_;
};

}  // namespace sardonyx
