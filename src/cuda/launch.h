#pragma once

#include <cuda_runtime_api.h>

#include "gpu/kernels/jobs.h"

namespace sardonyx::cuda {

struct Abilities {
  /// For one block.
  int most_shared_bytes = 0;
  /// Whether a kernel can be set up while the one before it runs.
  bool overlaps_launches = false;
};

/// Loads the kernels on the current device, and gives the compute capability that their code was written for,
/// such as 80. That may be older than the device.
cudaError_t load_kernels(int* capability);

/// Adds the job's kernel to a stream of the current device.
cudaError_t launch_job(cudaStream_t stream, const gpu::Job& job, const gpu::LaunchShape& shape,
                       const Abilities& abilities);

}  // namespace sardonyx::cuda
