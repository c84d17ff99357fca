#include "cuda/stream.h"

#include <mutex>
#include <utility>

#include "cuda/status.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

class GraphRecording final : public Recording {
 public:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  GraphRecording(CudaStream& stream, Executable graph) : stream_(stream), graph_(std::move(graph)) {}

  void replay() override {
    const DeviceScope scope(stream_.device());
    check(cudaGraphLaunch(graph_.get(), stream_.handle()), "replay a graph");
  }

 private:
  CudaStream& stream_;
  Executable graph_;
};

}  // namespace

CudaStream::CudaStream(int device, std::shared_mutex& recordings, cudaStream_t borrowed)
    : device_(device), recordings_(recordings), borrowed_(borrowed) {
  const DeviceScope scope(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_ = {stream, {device}};
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  default_stream_mark_ = {event, {device}};
}

CudaStream::~CudaStream() {
  clean_up_on(device_, [&] { cudaStreamSynchronize(has_borrowed_work_ ? borrowed_ : stream_.get()); });
  if (!cudnn_) return;
  // This waits for the whole device, which would spoil another stream's recording.
  const std::lock_guard lock(recordings_);
  cudnn_.reset();
}

void CudaStream::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle()), "copy memory");
}

void CudaStream::follow_default_stream() {
  const DeviceScope scope(device_);
  check(cudaEventRecord(default_stream_mark_.get(), cudaStreamLegacy), "mark the default stream");
  check(cudaStreamWaitEvent(handle(), default_stream_mark_.get()), "follow the default stream");
}

void CudaStream::synchronize() {
  const DeviceScope scope(device_);
  const cudaError_t status = cudaStreamSynchronize(handle());
  has_borrowed_work_ = false;
  check(status, "finish the work on a stream");
  if (cudnn_) aim_cudnn_at(stream_.get());
}

std::unique_ptr<Recording> CudaStream::record(FunctionRef<void()> work) {
  const DeviceScope scope(device_);
  const std::shared_lock lock(recordings_);
  // In this mode, other threads may go on allocating and waiting for their own streams.
  check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), "begin recording a graph");
  is_recording_ = true;
  cudaError_t status = cudaSuccess;
  try {
    work();
  } catch (...) {
    end_capture(status);
    throw;
  }
  const Graph graph = end_capture(status);
  check(status, "record a graph");
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get()), "prepare a graph");
  return std::make_unique<GraphRecording>(*this, GraphRecording::Executable(executable, {device_}));
}

CudaStream::Graph CudaStream::end_capture(cudaError_t& status) {
  is_recording_ = false;
  cudaGraph_t graph = nullptr;
  status = cudaStreamEndCapture(stream_.get(), &graph);
  if (status == cudaSuccess) return {graph, {device_}};
  forget_failure();
  return nullptr;
}

cudaStream_t CudaStream::handle() {
  if (!borrowed_ || is_recording_) return stream_.get();
  has_borrowed_work_ = true;
  return borrowed_;
}

cudnnHandle_t CudaStream::cudnn() {
  const DeviceScope scope(device_);
  if (!cudnn_) {
    if (is_recording_) fail("cuDNN cannot start on a stream that is recording.");
    cudnnHandle_t made = nullptr;
    check(cudnnCreate(&made), "start");
    cudnn_ = {made, {device_}};
  }
  aim_cudnn_at(handle());
  return cudnn_.get();
}

void CudaStream::aim_cudnn_at(cudaStream_t stream) {
  if (stream == cudnn_stream_) return;
  check(cudnnSetStream(cudnn_.get(), stream), "take a stream");
  cudnn_stream_ = stream;
}

}  // namespace sardonyx::cuda
