#include "cuda/launch.h"
#include "gpu/kernels/dispatch.h"

namespace sardonyx::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kSharedBytesWithoutAsking = 48 << 10;

// __grid_constant__ lets threads index the job where it lies, instead of each copying it to local memory.
template <class Kernel, class Job>
__global__ void __launch_bounds__(kMostThreads) run_kernel(const __grid_constant__ Job job) {
  Kernel::run(job);
}

}  // namespace

cudaError_t launch_job(cudaStream_t stream, const gpu::Job& job, const gpu::LaunchShape& shape,
                       int most_shared_bytes) {
  cudaError_t status = cudaSuccess;
  gpu::dispatch(job, [&]<class Kernel, class Job>(Kernel, const Job& given) {
    static_assert(sizeof(Job) <= 4096, "larger arguments need a slower way of launching");
    const auto kernel = run_kernel<Kernel, Job>;
    if (shape.shared_bytes > kSharedBytesWithoutAsking) {
      // Always the most, so that no thread lowers the limit under another's launch.
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes);
      if (status != cudaSuccess) return;
    }
    void* arguments[] = {const_cast<Job*>(&given)};
    status = cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(shape.blocks)), dim3(shape.threads),
                              arguments, shape.shared_bytes, stream);
  });
  return status;
}

}  // namespace sardonyx::cuda
