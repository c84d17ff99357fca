#include "sardonyx/environment.h"

#include <atomic>

#include "base/platform/thread_pool.h"
#include "session/thread_count.h"

namespace sardonyx {

struct Environment::State {
  explicit State(EnvironmentOptions options)
      : pool(thread_count(options.threads)),
        log_sink(std::move(options.log_sink)),
        log_id(std::move(options.log_id)),
        log_severity(options.log_severity) {}

  ThreadPool pool;
  const LogSink log_sink;
  const std::string log_id;
  std::atomic<Severity> log_severity;
};

Environment::Environment(EnvironmentOptions options) : state_(std::make_shared<State>(std::move(options))) {}

int Environment::threads() const { return state_->pool.threads(); }

Severity Environment::log_severity() const { return state_->log_severity; }

void Environment::set_log_severity(Severity severity) { state_->log_severity = severity; }

Logger Environment::logger(std::optional<Severity> severity, const std::string& log_id) const {
  return {state_->log_sink, severity.value_or(log_severity()), log_id.empty() ? state_->log_id : log_id};
}

std::shared_ptr<ThreadPool> Environment::pool() const { return {state_, &state_->pool}; }

}  // namespace sardonyx
