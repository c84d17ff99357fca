#pragma once

#include "cpu/cpu_lowering.h"
#include "ops/nn/pool.h"

namespace sardonyx::cpu {

/// For planar floats whose windows are wide and tile the image, so that pooling is a reduction. Otherwise the
/// step has no `run`.
Step plan_tiled_pool(const Kernels& kernels, const Pool& pool, const Window& window,
                     const StepShapes& shapes);

}  // namespace sardonyx::cpu
