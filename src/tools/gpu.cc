#include "sardonyx/tools/gpu.h"

#include "gpu/self_test.h"
#include "providers/cuda.h"
#include "runtime/device/accelerator.h"
#include "session/loaded_model.h"

namespace sardonyx {

GpuSelfTest gpu_self_test(int device) { return gpu::self_test(cuda_backend(device)); }

GpuActivity gpu_activity(const Session& session) {
  const Accelerator* accelerator = LoadedModel::of(session).accelerator();
  return accelerator ? accelerator->activity().summary() : GpuActivity{};
}

}  // namespace sardonyx
