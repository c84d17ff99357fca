#pragma once

#include "cuda/search.h"

namespace sardonyx::cuda {

/// The handle must outlive the routines, and its device must be current.
Routines find_convolutions(cudnnHandle_t cudnn, const gpu::ConvProblem& problem, gpu::RoutineLimits limits);

}  // namespace sardonyx::cuda
