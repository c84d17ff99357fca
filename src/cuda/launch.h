#pragma once

#include <cuda_runtime_api.h>

#include "gpu/kernels/jobs.h"

namespace sardonyx::cuda {

/// Adds the job's kernel to a stream of the current device, on which a block may ask for `most_shared_bytes`.
cudaError_t launch_job(cudaStream_t stream, const gpu::Job& job, const gpu::LaunchShape& shape,
                       int most_shared_bytes);

}  // namespace sardonyx::cuda
