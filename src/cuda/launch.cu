#include "cuda/launch.h"
#include "gpu/kernels/dispatch.h"

namespace sardonyx::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kSharedBytesWithoutAsking = 48 << 10;

/// The most threads in a block, and how many blocks must have registers at once. Zero leaves that open.
template <class Kernel>
struct Bounds {
  static constexpr int kThreads = kMostThreads;
  static constexpr int kBlocks = 0;
};

/// Left open, the rare mending of rows would cost every run of attention a block.
template <class T, int kFeatures>
struct Bounds<gpu::AttentionKernel<T, kFeatures>> {
  static constexpr int kThreads = gpu::AttentionJob::kThreads;
  static constexpr int kBlocks = kFeatures == 128 ? 2 : kFeatures == 64 && gpu::kIsNarrow<T> ? 3 : 4;
};

template <class T, int kTile, bool kIsPacked>
struct Bounds<gpu::TiledKernel<T, kTile, kIsPacked>> {
  static constexpr gpu::TiledJob::Tile kShape = gpu::TiledJob::kTiles[kTile];
  static constexpr int kThreads = gpu::TiledJob::kThreads;
  static constexpr int kBlocks = kShape.rows * kShape.columns > 128 * 64 ? 2 : 3;
};

template <class Kernel>
[[maybe_unused]] constexpr bool kAwaitsItself = false;
template <class T, int kTile, bool kIsPacked>
constexpr bool kAwaitsItself<gpu::TiledKernel<T, kTile, kIsPacked>> = true;

/// Turing has no tensor cores for bfloat16, and too little shared memory for the widest heads and for tiled
/// products. The engine never asks it for those kernels.
template <class Kernel>
[[maybe_unused]] constexpr bool kRunsOnTuring = true;
template <class T, int kFeatures>
constexpr bool kRunsOnTuring<gpu::AttentionKernel<T, kFeatures>> =
    !std::is_same_v<T, gpu::Brain> && kFeatures < 128;
template <class T, int kTile, bool kIsPacked>
constexpr bool kRunsOnTuring<gpu::TiledKernel<T, kTile, kIsPacked>> = false;

// __grid_constant__ lets threads index the job where it lies, instead of each copying it to local memory.
template <class Kernel, class Job>
__global__ void __launch_bounds__(Bounds<Kernel>::kThreads, Bounds<Kernel>::kBlocks)
    run_kernel(const __grid_constant__ Job job) {
  if constexpr (!kAwaitsItself<Kernel>) gpu::await_earlier_kernels();
#if __CUDA_ARCH__ == 750
  if constexpr (!kRunsOnTuring<Kernel>)
    __trap();
  else
#endif
    Kernel::run(job);
}

}  // namespace

cudaError_t load_kernels(int* capability) {
  cudaFuncAttributes attributes{};
  const cudaError_t status =
      cudaFuncGetAttributes(&attributes, run_kernel<gpu::PlainKernel<gpu::CopyJob>, gpu::CopyJob>);
  *capability = attributes.ptxVersion;
  return status;
}

cudaError_t launch_job(cudaStream_t stream, const gpu::Job& job, const gpu::LaunchShape& shape,
                       const Abilities& abilities) {
  cudaError_t status = cudaSuccess;
  gpu::dispatch(job, [&]<class Kernel, class Job>(Kernel, const Job& given) {
    static_assert(sizeof(Job) <= 4096, "larger arguments need a slower way of launching");
    const auto kernel = run_kernel<Kernel, Job>;
    if (shape.shared_bytes > kSharedBytesWithoutAsking) {
      // Always the most, so that no thread lowers the limit under another's launch.
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    abilities.most_shared_bytes);
      if (status != cudaSuccess) return;
    }
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t launch{.gridDim = dim3(static_cast<unsigned>(shape.blocks)),
                                    .blockDim = dim3(shape.threads),
                                    .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                    .stream = stream,
                                    .attrs = &overlap,
                                    .numAttrs = abilities.overlaps_launches ? 1U : 0U};
    status = cudaLaunchKernelEx(&launch, kernel, given);
  });
  return status;
}

}  // namespace sardonyx::cuda
