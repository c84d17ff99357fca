#pragma once

#include <cublasLt.h>

#include "gpu/backend.h"

namespace sardonyx::cuda {

/// As Backend::prepare. The handle must outlive the routine, and its device must be current.
std::shared_ptr<const gpu::Routine> prepare_product(cublasLtHandle_t cublas,
                                                    const gpu::ProductProblem& problem,
                                                    size_t most_workspace);

}  // namespace sardonyx::cuda
