#include "cuda/backend.h"

#include <algorithm>

#include "cuda/convolution.h"
#include "cuda/launch.h"
#include "cuda/product.h"
#include "cuda/status.h"

namespace sardonyx::cuda {

CudaBackend::CudaBackend(int device) : device_(device), preparation_stream_(device, recordings_) {
  check(cudaDeviceGetAttribute(&most_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "give the size of shared memory");
}

std::shared_ptr<void> CudaBackend::allocate(size_t bytes) {
  const DeviceScope scope(device_);
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    forget_failure();
    return nullptr;
  }
  check(status, "allocate memory");
  return {memory, DestroyOnDevice<cudaFree>{device_}};
}

std::shared_ptr<void> CudaBackend::allocate_pinned(size_t bytes) {
  const DeviceScope scope(device_);
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, std::max<size_t>(bytes, 1), cudaHostAllocMapped | cudaHostAllocPortable),
        "pin memory on the host");
  return {memory, DestroyOnDevice<cudaFreeHost>{device_}};
}

std::unique_ptr<Stream> CudaBackend::make_stream() {
  return std::make_unique<CudaStream>(device_, recordings_);
}

void CudaBackend::synchronize() {
  const DeviceScope scope(device_);
  const std::unique_lock lock(recordings_);
  check(cudaDeviceSynchronize(), "finish the work on the GPU");
}

void CudaBackend::launch(Stream& stream, const gpu::Job& job, const gpu::LaunchShape& shape) {
  const DeviceScope scope(device_);
  check(launch_job(static_cast<CudaStream&>(stream).handle(), job, shape, most_shared_bytes_),
        "launch a kernel");
}

std::shared_ptr<const gpu::Routine> CudaBackend::prepare(const gpu::ConvProblem& problem,
                                                         size_t most_workspace) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  return prepare_convolution(*this, preparation_stream_, problem, most_workspace);
}

std::shared_ptr<const gpu::Routine> CudaBackend::prepare(const gpu::ProductProblem& problem,
                                                         size_t most_workspace) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  if (!cublas_) check(cublasLtCreate(&cublas_), "start");
  return prepare_product(cublas_, problem, most_workspace);
}

}  // namespace sardonyx::cuda
