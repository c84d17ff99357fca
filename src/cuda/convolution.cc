#include "cuda/convolution.h"

#include <mutex>
#include <utility>

#include "cuda/convolution_graph.h"
#include "cuda/convolution_plans.h"
#include "cuda/status.h"

namespace sardonyx::cuda {
namespace {

using gpu::ConvProblem;
using gpu::Routine;

class Convolution final : public Routine {
 public:
  Convolution(const gpu::Finish& finish, ConvolutionPlan plan) : finish_(finish), plan_(std::move(plan)) {}

  size_t workspace_bytes() const override { return plan_.workspace_bytes; }
  bool is_last_resort() const override { return plan_.is_last_resort; }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    auto& queue = static_cast<CudaStream&>(stream);
    const DeviceScope scope(queue.device());
    const Descriptor addresses = describe_arguments(finish_, arguments);
    const std::lock_guard lock(mutex_);
    check(cudnnBackendExecute(queue.cudnn(), plan_.descriptor.handle(), addresses.handle()), "convolve");
  }

 private:
  gpu::Finish finish_;
  ConvolutionPlan plan_;
  /// Threads may not execute one plan at once, even with handles of their own.
  mutable std::mutex mutex_;
};

}  // namespace

Routines find_convolutions(cudnnHandle_t cudnn, const ConvProblem& problem, gpu::RoutineLimits limits) {
  Routines candidates;
  for (const ConvolutionPlan& plan : find_plans(cudnn, problem, limits, candidates_wanted(problem.searches)))
    candidates.push_back(std::make_shared<Convolution>(problem.finish, plan));
  return candidates;
}

}  // namespace sardonyx::cuda
