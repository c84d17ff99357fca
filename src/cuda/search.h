#pragma once

#include <vector>

#include "cuda/stream.h"
#include "gpu/backend.h"

namespace sardonyx::cuda {

using gpu::Routines;

/// How many of a library's suggestions to ask for.
inline size_t candidates_wanted(bool searches) { return searches ? 12 : 1; }

/// As gpu::Backend::time.
std::vector<double> time_routines(const Routines& candidates, const gpu::ConvProblem& problem, Device& device,
                                  CudaStream& stream);

/// Times the candidates, if there are several. Gives the first if there is no memory for that, and null if
/// there is none.
std::shared_ptr<const gpu::Routine> fastest(const Routines& candidates, const gpu::ConvProblem& problem,
                                            Device& device, CudaStream& stream);
std::shared_ptr<const gpu::Routine> fastest(const Routines& candidates, const gpu::ProductProblem& problem,
                                            Device& device, CudaStream& stream);

}  // namespace sardonyx::cuda
