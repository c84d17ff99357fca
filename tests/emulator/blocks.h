#pragma once

#include "gpu/kernels/jobs.h"

namespace sardonyx::emulator {

/// Runs a job's kernel on the host, a block at a time. Throws where a GPU would refuse the launch or hang.
void run_job(const gpu::Job& job, const gpu::LaunchShape& shape);

}  // namespace sardonyx::emulator
