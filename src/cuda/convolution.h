#pragma once

#include "cuda/stream.h"
#include "gpu/backend.h"

namespace sardonyx::cuda {

/// As Backend::prepare. The stream lends its cuDNN handle and times the candidates. It must outlive the
/// routine, and its device must be current.
std::shared_ptr<const gpu::Routine> prepare_convolution(Device& device, CudaStream& stream,
                                                        const gpu::ConvProblem& problem,
                                                        size_t most_workspace);

}  // namespace sardonyx::cuda
