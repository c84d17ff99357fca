#pragma once

#include <memory>

#include "base/platform/thread_pool.h"

namespace sardonyx {

/// Real threads. `threads` counts the caller.
std::unique_ptr<Workers> make_worker_team(int threads);

}  // namespace sardonyx
