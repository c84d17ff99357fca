#pragma once

#include "gpu/backend.h"
#include "sardonyx/tensor.h"

namespace sardonyx::gpu {

/// Whether this GPU can run our attention kernel on heads of that type and size.
bool has_attention_kernel(const GpuFeatures& gpu, DType dtype, int64_t features);

}  // namespace sardonyx::gpu
