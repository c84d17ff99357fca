#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <shared_mutex>

#include "cuda/device_scope.h"
#include "runtime/device/device.h"

namespace sardonyx::cuda {

class CudaStream final : public Stream {
 public:
  /// `recordings` is held, shared, for as long as the stream records. Given a `borrowed` stream, it puts its
  /// work there. It still records on its own, lest it record what other threads put on the borrowed one.
  CudaStream(int device, std::shared_mutex& recordings, cudaStream_t borrowed = nullptr);
  ~CudaStream() override;

  void copy(void* to, const void* from, size_t bytes) override;
  void follow_default_stream() override;
  void synchronize() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> work) override;

  int device() const { return device_; }
  /// Where work goes now.
  cudaStream_t handle();
  /// Made on first use, since a model without convolutions need not wait for cuDNN to load.
  cudnnHandle_t cudnn();

 private:
  using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

  Graph end_capture(cudaError_t& status);
  void aim_cudnn_at(cudaStream_t stream);

  int device_;
  std::shared_mutex& recordings_;
  cudaStream_t borrowed_;
  /// Without work of ours on it, the borrowed stream may have been destroyed.
  bool has_borrowed_work_ = false;
  bool is_recording_ = false;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> default_stream_mark_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
  cudaStream_t cudnn_stream_ = nullptr;
};

}  // namespace sardonyx::cuda
