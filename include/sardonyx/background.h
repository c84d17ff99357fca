#pragma once

#include <functional>

#include "sardonyx/export.h"

// The threads behind Session::run_async.
namespace sardonyx {

/// Returns at once, and calls `job` on another thread. The jobs of one owner start in order, at most four at
/// a time, and never wait for those of another owner. A job must not throw. A forked child inherits no job.
SARDONYX_API void run_in_background(const void* owner, std::function<void()> job);

/// Returns when no job is left, counting those that jobs start, so a job must not call it. Call it before the
/// program ends. `poll` is called about ten times a second, and ends the wait by throwing.
SARDONYX_API void wait_for_background_jobs(const std::function<void()>& poll = {});

}  // namespace sardonyx
