#pragma once

#include "gpu/backend.h"
#include "sardonyx/tools/gpu.h"

namespace sardonyx::gpu {

/// Runs one of each kind of kernel and library call, both directly and as a recorded graph, and compares the
/// results with the portable kernels'. The process remembers the outcome, unless memory was short.
GpuSelfTest self_test(Backend& backend);

}  // namespace sardonyx::gpu
