#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/platform/mutex.h"
#include "observers/counters.h"
#include "runtime/program.h"
#include "sardonyx/profile.h"

namespace sardonyx {

/// The providers of a session.
struct ProviderNames {
  std::string host;
  /// The one that has made the regions, if there are any.
  std::string device;
};

/// Collects the steps of any number of runs, concurrent ones too, in bounded memory.
class StepRecorder {
 public:
  class Run;

  /// `counters` are libpfm4's names of events. One that cannot be counted is no error.
  StepRecorder(const std::vector<std::string>& counters, size_t most_events);
  StepRecorder(const StepRecorder&) = delete;
  StepRecorder& operator=(const StepRecorder&) = delete;
  ~StepRecorder();

  using Clock = std::chrono::steady_clock;
  /// As the events have it.
  int64_t time_of(Clock::time_point moment) const {
    return std::chrono::nanoseconds(moment - start_).count();
  }

  /// What has been recorded since the last call.
  Profile take();

 private:
  int64_t now() const { return time_of(Clock::now()); }
  void record(const StepRecord* step, size_t depth, const ProviderNames& providers, std::span<int64_t> row);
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
class StepRecorder::Run final : public StepObserver {
 public:
  Run(StepRecorder& recorder, ThreadPool& pool, const ProviderNames& providers);

  void before_step(const StepRecord& step) override;
  void after_step(const StepRecord& step) override;
  void abandon_step() override { starts_.pop_back(); }
  bool reads_values() const override { return false; }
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

  StepRecorder& recorder_;
  const ProviderNames& providers_;
  const int thread_;
  /// For each event, a counter on each thread, or none.
  std::vector<std::list<Counter>> counters_;
  /// Of the run, and of each step that is under way.
  std::vector<Start> starts_;
};

}  // namespace sardonyx
