#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "base/platform/mutex.h"
#include "sardonyx/logger.h"
#include "sardonyx/profiler.h"

namespace sardonyx {

/// A session's profiler, and its own trace if it has one. The methods are those of Session.
class Profiling {
 public:
  Profiling(Logger logger, std::string counters_file);
  Profiling(const Profiling&) = delete;
  Profiling& operator=(const Profiling&) = delete;
  /// Writes a trace that is still open.
  ~Profiling();

  /// Costs no lock.
  bool is_on() const { return is_on_; }
  /// Null if there is no profiler.
  std::shared_ptr<StepRecorder> recorder();

  void set_profiler(std::optional<Profiler> profiler);
  void start(const std::string& prefix);
  /// With a profiler that is older than the session, so that the trace can show its loading.
  void start_after_loading(const Session& session, Profiler profiler, const std::string& prefix);
  std::string end();
  int64_t start_time();

 private:
  void begin(Profiler profiler, const std::string& prefix, const Session* loaded);
  void log_warnings(const Profiler& profiler) const;

  const Logger logger_;
  const std::string counters_file_;
  std::atomic<bool> is_on_ = false;
  Mutex mutex_;
  std::optional<Profiler> profiler_;
  std::optional<Trace> trace_;
};

}  // namespace sardonyx
