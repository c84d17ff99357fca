#include "cuda/device_scope.h"

#include <exception>

#include "cuda/status.h"

namespace sardonyx::cuda {
namespace {

/// Looked up, because linking the driver would keep the library from loading where there is none.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION / 1000 * 1000, cudaEnableDefault),
        "look into the driver");
  if (!address) fail(std::string("The NVIDIA driver has no function ") + name + ". Update the driver.");
  return reinterpret_cast<Function*>(address);
}

// Restoring with cudaSetDevice would give a thread that had no context one on GPU 0, which costs hundreds of
// megabytes there.
struct Contexts {
  decltype(cuCtxGetCurrent)* get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_current = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const Contexts& contexts() {
  static const Contexts kContexts;
  return kContexts;
}

}  // namespace

DeviceScope::DeviceScope(int device) {
  if (const CUresult status = contexts().get_current(&previous_); status != CUDA_SUCCESS)
    fail("The NVIDIA driver failed to give the thread's context, with error " + std::to_string(status) +
         ". A forked process cannot use a GPU that its parent has used: spawn it instead.");
  check(cudaSetDevice(device), "start using the GPU");
}

DeviceScope::~DeviceScope() { contexts().set_current(previous_); }

void clean_up_on(int device, FunctionRef<void()> clean_up) noexcept {
  try {
    const DeviceScope scope(device);
    clean_up();
    forget_failure();
  } catch (const std::exception&) {
    // What a device that cannot be reached held is gone with it.
  }
}

}  // namespace sardonyx::cuda
