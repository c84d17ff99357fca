#pragma once

#include "base/error.h"
#include "base/platform/core_count.h"

namespace sardonyx {

/// What the `threads` of a session or an environment stand for.
inline int thread_count(int requested) {
  constexpr int kMostThreads = 4096;
  if (requested < 0 || requested > kMostThreads) {
    fail(ErrorCode::kInvalidArgument, "The number of threads must be from 0 (automatic) to {}, not {}.",
         kMostThreads, requested);
  }
  return requested == 0 ? usable_cores() : requested;
}

}  // namespace sardonyx
