#pragma once

#include "gpu/target.h"

namespace sardonyx::gpu {

/// As Target::routine(). Many of cuDNN's engines take only the same padding at both ends of an axis. Where
/// only those are good, the rest of the padding is made by copying the image.
std::shared_ptr<const Routine> convolution_routine(const Target& target, ConvProblem problem, DType dtype);

}  // namespace sardonyx::gpu
