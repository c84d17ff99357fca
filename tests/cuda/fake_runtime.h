#pragma once

#include <cuda_runtime_api.h>

namespace sardonyx::cuda {

/// What the functions of the CUDA runtime answer in these tests, and what they have seen.
struct FakeRuntime {
  int driver_version = CUDART_VERSION;
  int device_count = 2;
  int capability = 90;
  cudaError_t loading = cudaSuccess;
  /// The capability that the loaded kernels were written for.
  int image = 90;
  /// The device of any stream that is asked about.
  int stream_device = 1;
  cudaError_t allocation = cudaSuccess;
  cudaError_t launch = cudaSuccess;
  cudaError_t end_of_capture = cudaSuccess;
  cudaError_t instantiation = cudaSuccess;

  /// -1 if the thread has no context.
  int current_device = -1;
  /// The device that was current when a handle was last made or destroyed.
  int last_device = -1;
  /// Of blocks of memory, streams, events and graphs.
  int live_handles = 0;
  int replays = 0;
  bool has_overlapped = false;
  /// Of the last launch or replay, and of the last wait and capture.
  cudaStream_t worked_on = nullptr;
  cudaStream_t waited_for = nullptr;
  cudaStream_t captured = nullptr;
  bool is_capturing = false;
  cudaError_t last_error = cudaSuccess;
};

inline FakeRuntime fake;

}  // namespace sardonyx::cuda
