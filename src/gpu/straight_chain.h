#pragma once

#include <optional>

#include "gpu/kernels/jobs.h"

namespace sardonyx::gpu {

struct StraightChain {
  /// Indices among the MapJob's operands.
  struct Roles {
    int in, out;
    int operands[StraightJob::kMostOperands];
  };

  StraightJob job;
  Roles roles;
};

/// The same work for the leaner kernel, if that can do it.
std::optional<StraightChain> straightened(const MapJob& map);

}  // namespace sardonyx::gpu
