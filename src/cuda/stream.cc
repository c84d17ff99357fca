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

  GraphRecording(const CudaStream& stream, Executable graph) : stream_(stream), graph_(std::move(graph)) {}

  void replay() override {
    const DeviceScope scope(stream_.device());
    check(cudaGraphLaunch(graph_.get(), stream_.handle()), "replay a graph");
  }

 private:
  const CudaStream& stream_;
  Executable graph_;
};

}  // namespace

CudaStream::CudaStream(int device, std::shared_mutex& recordings) : device_(device), recordings_(recordings) {
  const DeviceScope scope(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_ = {stream, {device}};
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  default_stream_mark_ = {event, {device}};
}

CudaStream::~CudaStream() {
  clean_up_on(device_, [&] { cudaStreamSynchronize(handle()); });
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
  check(cudaStreamSynchronize(handle()), "finish the work on a stream");
}

std::unique_ptr<Recording> CudaStream::record(FunctionRef<void()> work) {
  const DeviceScope scope(device_);
  const std::shared_lock lock(recordings_);
  // In this mode, other threads may go on allocating and waiting for their own streams.
  check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeThreadLocal), "begin recording a graph");
  is_recording_ = true;
  try {
    work();
  } catch (const Error&) {
    // If recording was not the cause, the error comes again when the work is done directly.
    end_capture();
    return nullptr;
  } catch (...) {
    end_capture();
    throw;
  }
  const Graph graph = end_capture();
  cudaGraphExec_t executable = nullptr;
  if (!graph || cudaGraphInstantiate(&executable, graph.get()) != cudaSuccess) {
    forget_failure();
    return nullptr;
  }
  return std::make_unique<GraphRecording>(*this, GraphRecording::Executable(executable, {device_}));
}

CudaStream::Graph CudaStream::end_capture() {
  is_recording_ = false;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(handle(), &graph) == cudaSuccess) return {graph, {device_}};
  forget_failure();
  return nullptr;
}

cudnnHandle_t CudaStream::cudnn() {
  if (cudnn_) return cudnn_.get();
  if (is_recording_) fail("cuDNN cannot start on a stream that is recording.");
  const DeviceScope scope(device_);
  cudnnHandle_t made = nullptr;
  check(cudnnCreate(&made), "start");
  decltype(cudnn_) owned(made, {device_});
  check(cudnnSetStream(made, handle()), "take a stream");
  cudnn_ = std::move(owned);
  return made;
}

}  // namespace sardonyx::cuda
