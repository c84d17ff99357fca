#include <map>
#include <mutex>
#include <string>
#include <type_traits>

#include "cuda/backend.h"
#include "cuda/status.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

using std::to_string;

constexpr int kOldestCapability = 75;

void require_driver() {
  int version = 0;
  const cudaError_t status = cudaDriverGetVersion(&version);
  if (status == cudaErrorStubLibrary)
    fail(
        "The libcuda.so.1 that was loaded is the toolkit's stub, and no NVIDIA driver. Take its folder out "
        "of LD_LIBRARY_PATH.");
  check(status, "give the driver's version");
  if (version == 0)
    fail("No NVIDIA driver was found (libcuda.so.1). Install one, or start the container with `--gpus all`.");
  if (version / 1000 < CUDART_VERSION / 1000)
    fail("The NVIDIA driver supports CUDA " + to_string(version / 1000) + "." +
         to_string(version % 1000 / 10) + ", but Sardonyx was built with CUDA " +
         to_string(CUDART_VERSION / 1000) + ". Update the driver.");
}

void require_device(int device) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaErrorNoDevice) check(status, "count the GPUs");
  if (count == 0)
    fail(
        "The NVIDIA driver finds no GPU. See that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does "
        "not hide it.");
  if (device < 0 || device >= count)
    fail("There is no GPU with device_id " + to_string(device) + ". Choose " +
         (count == 1 ? "0, which is the only one." : "one from 0 to " + to_string(count - 1) + "."));

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  if (10 * properties.major + properties.minor < kOldestCapability)
    fail("GPU " + to_string(device) + " (" + properties.name + ") has compute capability " +
         to_string(properties.major) + "." + to_string(properties.minor) +
         ". Use one with 7.5 or later, such as a T4, an A100 or an RTX 2060.");
}

gpu::Backend* open_backend(int version, int device) {
  if (version != gpu::kBackendVersion)
    fail("libsardonyx_cuda.so belongs to another version of Sardonyx: its interface is number " +
         to_string(gpu::kBackendVersion) + ", not " + to_string(version) + ". Reinstall Sardonyx.");
  static std::mutex mutex;
  static auto& backends = *new std::map<int, CudaBackend>;
  const std::lock_guard lock(mutex);
  if (!backends.contains(device)) {
    require_driver();
    require_device(device);
  }
  return &backends.try_emplace(device, device).first->second;
}

}  // namespace

extern "C" SARDONYX_API gpu::Backend* sardonyx_open_backend(int version, int device, std::string* obstacle) {
  try {
    return open_backend(version, device);
  } catch (const Error& error) {
    *obstacle = error.what();
    return nullptr;
  }
}
static_assert(std::is_same_v<decltype(&sardonyx_open_backend), gpu::BackendEntry>);

}  // namespace sardonyx::cuda
