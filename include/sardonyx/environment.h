#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "sardonyx/export.h"
#include "sardonyx/logger.h"

namespace sardonyx {

class ThreadPool;

struct EnvironmentOptions {
  /// The threads that sessions may share, counted as SessionOptions::threads is. They start on first use.
  int threads = 0;
  /// Without one, nothing is logged.
  LogSink log_sink;
  /// These two are for the sessions that have none of their own.
  Severity log_severity = Severity::kWarning;
  std::string log_id;
};

/// What several sessions have in common: a log and a pool of threads. Copies share both, and a session keeps
/// what it needs of them alive.
class SARDONYX_API Environment {
 public:
  explicit Environment(EnvironmentOptions options = {});

  /// The size of the shared pool.
  int threads() const;

  Severity log_severity() const;
  /// For the sessions and loggers that are made from now on.
  void set_log_severity(Severity severity);
  /// Writes to this environment's sink. What is not given is the environment's own.
  Logger logger(std::optional<Severity> severity = {}, const std::string& log_id = {}) const;

 private:
  friend class LoadedModel;
  struct State;

  std::shared_ptr<ThreadPool> pool() const;

  std::shared_ptr<State> state_;
};

/// For the whole process. Seeds the random nodes that have no seed of their own, in the models loaded from
/// now on. Dropout also starts anew in those already loaded. Until it is called, each such node takes a seed
/// from the system.
SARDONYX_API void set_seed(int64_t seed);

}  // namespace sardonyx
