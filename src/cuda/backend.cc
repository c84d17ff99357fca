#include "cuda/backend.h"

#include <algorithm>

#include "cuda/convolution.h"
#include "cuda/launch.h"
#include "cuda/product.h"
#include "cuda/status.h"

namespace sardonyx::cuda {

CudaBackend::CudaBackend(int device) : device_(device), preparation_stream_(device, recordings_) {
  check(
      cudaDeviceGetAttribute(&abilities_.most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
      "give the size of shared memory");
  int capability = 0;
  check(cudaDeviceGetAttribute(&capability, cudaDevAttrComputeCapabilityMajor, device), "describe the GPU");
  abilities_.overlaps_launches = capability >= 9;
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
  check(launch_job(static_cast<CudaStream&>(stream).handle(), job, shape, abilities_), "launch a kernel");
}

std::shared_ptr<const gpu::Routine> CudaBackend::prepare(const gpu::ConvProblem& problem,
                                                         size_t most_workspace) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  Routines candidates;
  if (const std::optional<gpu::ProductProblem> product = as_product(problem))
    candidates = find_products(cublas(), *product, most_workspace);
  if (candidates.empty() || problem.searches) {
    std::ranges::move(find_convolutions(preparation_stream_.cudnn(), problem, most_workspace),
                      std::back_inserter(candidates));
  }
  return fastest(candidates, problem, *this, preparation_stream_);
}

std::shared_ptr<const gpu::Routine> CudaBackend::prepare(const gpu::ProductProblem& problem,
                                                         size_t most_workspace) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  return fastest(find_products(cublas(), problem, most_workspace), problem, *this, preparation_stream_);
}

cublasLtHandle_t CudaBackend::cublas() {
  if (!cublas_) check(cublasLtCreate(&cublas_), "start");
  return cublas_;
}

}  // namespace sardonyx::cuda
