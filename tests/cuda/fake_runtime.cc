#include "fake_runtime.h"

#include <cuda.h>

#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "cuda/launch.h"

using sardonyx::cuda::fake;

namespace {

cudaError_t answer(cudaError_t status) {
  if (status != cudaSuccess) fake.last_error = status;
  return status;
}

template <class Handle>
cudaError_t make(Handle* handle, cudaError_t status = cudaSuccess) {
  if (status != cudaSuccess) return answer(status);
  *handle = reinterpret_cast<Handle>(&fake);
  ++fake.live_handles;
  fake.last_device = fake.current_device;
  return cudaSuccess;
}

cudaError_t destroy() {
  --fake.live_handles;
  fake.last_device = fake.current_device;
  return cudaSuccess;
}

CUresult get_context(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(intptr_t{fake.current_device} + 1);
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  fake.current_device = static_cast<int>(reinterpret_cast<intptr_t>(context) - 1);
  return CUDA_SUCCESS;
}

}  // namespace

cudaError_t sardonyx::cuda::load_kernels(int* capability) {
  *capability = fake.image;
  return answer(fake.loading);
}

cudaError_t sardonyx::cuda::launch_job(cudaStream_t stream, const gpu::Job&, const gpu::LaunchShape&,
                                       const Abilities& abilities) {
  fake.worked_on = stream;
  fake.has_overlapped = abilities.overlaps_launches;
  return answer(fake.launch);
}

const char* cudaGetErrorName(cudaError_t) { return "name"; }
const char* cudaGetErrorString(cudaError_t) { return "description"; }
cudaError_t cudaGetLastError() { return std::exchange(fake.last_error, cudaSuccess); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  if (std::string_view(name) == "cuCtxGetCurrent") *address = reinterpret_cast<void*>(get_context);
  if (std::string_view(name) == "cuCtxSetCurrent") *address = reinterpret_cast<void*>(set_context);
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) {
  *version = fake.driver_version;
  return cudaSuccess;
}
cudaError_t cudaGetDeviceCount(int* count) {
  *count = fake.device_count;
  return answer(*count ? cudaSuccess : cudaErrorNoDevice);
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::strcpy(properties->name, "Fake");
  properties->major = fake.capability / 10;
  properties->minor = fake.capability % 10;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  fake.current_device = device;
  return cudaSuccess;
}
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

cudaError_t cudaMalloc(void** memory, size_t) { return make(memory, fake.allocation); }
cudaError_t cudaHostAlloc(void** memory, size_t, unsigned) { return make(memory, fake.allocation); }
cudaError_t cudaFree(void*) { return destroy(); }
cudaError_t cudaFreeHost(void*) { return destroy(); }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return make(stream, fake.allocation);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return destroy(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  fake.waited_for = stream;
  return cudaSuccess;
}
cudaError_t cudaStreamGetDevice(cudaStream_t, int* device) {
  *device = fake.stream_device;
  return cudaSuccess;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return destroy(); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  fake.captured = stream;
  return answer(std::exchange(fake.is_capturing, true) ? cudaErrorIllegalState : cudaSuccess);
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  fake.is_capturing = false;
  return make(graph, fake.end_of_capture);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t, unsigned long long) {
  return make(executable, fake.instantiation);
}
cudaError_t cudaGraphDestroy(cudaGraph_t) { return destroy(); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return destroy(); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  fake.worked_on = stream;
  ++fake.replays;
  return cudaSuccess;
}
