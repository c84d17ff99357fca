#pragma once

#include <cstdint>
#include <memory>

#include "gpu/backend.h"
#include "runtime/provider.h"

namespace sardonyx::gpu {

struct Options {
  size_t memory_limit = SIZE_MAX;
  bool searches = false;
  bool replays = true;
  bool allows_tf32 = false;
  /// What float32 nodes are computed in.
  DType precision = DType::kFloat32;
  /// The cudaStream_t on which runs work, or zero for streams of their own.
  uintptr_t user_stream = 0;
};

std::shared_ptr<const Provider> make_gpu_provider(Backend& backend, const Options& options);

}  // namespace sardonyx::gpu
