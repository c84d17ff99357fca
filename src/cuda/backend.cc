#include "cuda/backend.h"

#include <algorithm>

#include "cuda/convolution.h"
#include "cuda/launch.h"
#include "cuda/product.h"
#include "cuda/status.h"

namespace sardonyx::cuda {
namespace {

gpu::GpuFeatures features_of(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  return {.name = properties.name,
          .capability = 10 * properties.major + properties.minor,
          .most_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
          .processors = properties.multiProcessorCount};
}

/// Gives the capability that they were written for.
int require_kernels(int device, const gpu::GpuFeatures& features) {
  const DeviceScope scope(device);
  int written_for = 0;
  const cudaError_t status = load_kernels(&written_for);
  forget_failure();
  const std::string gpu = "GPU " + std::to_string(device) + " (" + features.name + ", sm_" +
                          std::to_string(features.capability) + ")";
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
    fail("libsardonyx_cuda.so has no code for " + gpu + ". Update Sardonyx.");
  if (status == cudaErrorUnsupportedPtxVersion)
    fail("The NVIDIA driver is too old to compile Sardonyx's kernels for " + gpu +
         ". Update the driver, or build Sardonyx with a CUDA toolkit that is no newer than the driver.");
  check(status, "load Sardonyx's kernels");
  return written_for;
}

/// Removes the first `count`, and returns how many were lacking.
size_t pass_over(Routines& candidates, size_t count) {
  const size_t present = std::min(count, candidates.size());
  candidates.erase(candidates.begin(), candidates.begin() + static_cast<ptrdiff_t>(present));
  return count - present;
}

}  // namespace

CudaBackend::CudaBackend(int device)
    : device_(device), features_(features_of(device)), preparation_stream_(device, recordings_) {
  // Older code does not wait for the kernel before it, even on a GPU that could.
  constexpr int kFirstToOverlap = 90;
  abilities_ = {.most_shared_bytes = features_.most_shared_bytes,
                .overlaps_launches = require_kernels(device, features_) >= kFirstToOverlap};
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

std::unique_ptr<Stream> CudaBackend::borrow_stream(uintptr_t handle) {
  auto* const stream = reinterpret_cast<cudaStream_t>(handle);
  const DeviceScope scope(device_);
  int owner = 0;
  check(cudaStreamGetDevice(stream, &owner), "find the GPU of user_compute_stream");
  if (owner != device_)
    fail("user_compute_stream belongs to GPU " + std::to_string(owner) + ", but device_id is " +
         std::to_string(device_) + ".");
  return std::make_unique<CudaStream>(device_, recordings_, stream);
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
                                                         gpu::RoutineLimits limits) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  Routines candidates;
  if (const std::optional<gpu::ProductProblem> product = as_product(problem)) {
    candidates = find_products(cublas(), *product, limits);
    limits.passed_over = pass_over(candidates, limits.passed_over);
  }
  if (candidates.empty() || problem.searches) {
    std::ranges::move(find_convolutions(preparation_stream_.cudnn(), problem, limits),
                      std::back_inserter(candidates));
  }
  return fastest(candidates, problem, *this, preparation_stream_);
}

std::shared_ptr<const gpu::Routine> CudaBackend::prepare(const gpu::ProductProblem& problem,
                                                         gpu::RoutineLimits limits) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  Routines candidates = find_products(cublas(), problem, limits);
  pass_over(candidates, limits.passed_over);
  return fastest(candidates, problem, *this, preparation_stream_);
}

std::vector<double> CudaBackend::time(const Routines& candidates, const gpu::ConvProblem& problem) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(preparation_);
  return time_routines(candidates, problem, *this, preparation_stream_);
}

cublasLtHandle_t CudaBackend::cublas() {
  if (!cublas_) check(cublasLtCreate(&cublas_), "start");
  return cublas_;
}

}  // namespace sardonyx::cuda
