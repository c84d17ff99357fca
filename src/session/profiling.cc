#include "session/profiling.h"

#include <utility>

#include "base/error.h"

namespace sardonyx {
namespace {

[[noreturn]] void refuse_second_profile() {
  fail(ErrorCode::kFail, "The session is being profiled already.");
}

}  // namespace

Profiling::Profiling(Logger logger, std::string counters_file)
    : logger_(std::move(logger)), counters_file_(std::move(counters_file)) {}

Profiling::~Profiling() {
  try {
    end();
  } catch (const std::exception& error) {
    logger_.write(Severity::kError, error.what());
  }
}

std::shared_ptr<StepRecorder> Profiling::recorder() {
  const std::scoped_lock lock(mutex_);
  if (!profiler_) return nullptr;
  return {profiler_->state_, &profiler_->recorder()};
}

void Profiling::set_profiler(std::optional<Profiler> profiler) {
  const std::scoped_lock lock(mutex_);
  if (trace_) refuse_second_profile();
  profiler_.swap(profiler);
  is_on_ = profiler_.has_value();
}

void Profiling::start(const std::string& prefix) {
  begin(Profiler({.counters_file = counters_file_}), prefix, nullptr);
}

void Profiling::start_after_loading(const Session& session, Profiler profiler, const std::string& prefix) {
  begin(std::move(profiler), prefix, &session);
}

void Profiling::begin(Profiler profiler, const std::string& prefix, const Session* loaded) {
  log_warnings(profiler);
  const std::scoped_lock lock(mutex_);
  if (profiler_) refuse_second_profile();
  trace_.emplace(profiler, prefix);
  if (loaded) trace_->note_loading(*loaded);
  profiler_ = std::move(profiler);
  is_on_ = true;
}

std::string Profiling::end() {
  std::unique_lock lock(mutex_);
  const std::optional<Trace> trace = std::exchange(trace_, std::nullopt);
  if (!trace) return "";
  profiler_.reset();
  is_on_ = false;
  lock.unlock();
  std::string name = trace->write();
  log_warnings(trace->profiler());
  return name;
}

int64_t Profiling::start_time() {
  const std::scoped_lock lock(mutex_);
  return profiler_ ? profiler_->start_time() : 0;
}

void Profiling::log_warnings(const Profiler& profiler) const {
  for (const std::string& warning : profiler.take_warnings()) logger_.write(Severity::kWarning, warning);
}

}  // namespace sardonyx
