#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <shared_mutex>

#include "cuda/device_scope.h"
#include "runtime/device/device.h"

namespace sardonyx::cuda {

class CudaStream final : public Stream {
 public:
  /// `recordings` is held, shared, for as long as the stream records.
  CudaStream(int device, std::shared_mutex& recordings);
  ~CudaStream() override;

  void copy(void* to, const void* from, size_t bytes) override;
  void follow_default_stream() override;
  void synchronize() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> work) override;

  int device() const { return device_; }
  cudaStream_t handle() const { return stream_.get(); }
  /// Made on first use, since a model without convolutions need not wait for cuDNN to load.
  cudnnHandle_t cudnn();

 private:
  using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

  /// Null if the capture has failed.
  Graph end_capture();

  int device_;
  std::shared_mutex& recordings_;
  bool is_recording_ = false;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> default_stream_mark_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
};

}  // namespace sardonyx::cuda
