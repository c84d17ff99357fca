#pragma once

#include <cublasLt.h>

#include <mutex>
#include <shared_mutex>

#include "cuda/launch.h"
#include "cuda/stream.h"
#include "gpu/backend.h"

namespace sardonyx::cuda {

/// Never destroyed, since the driver may shut down before static objects do.
class CudaBackend final : public gpu::Backend {
 public:
  /// Throws if the device cannot load our kernels.
  explicit CudaBackend(int device);

  int id() const override { return device_; }
  std::shared_ptr<void> allocate(size_t bytes) override;
  std::shared_ptr<void> allocate_pinned(size_t bytes) override;
  std::unique_ptr<Stream> make_stream() override;
  std::unique_ptr<Stream> borrow_stream(uintptr_t handle) override;
  void synchronize() override;

  gpu::GpuFeatures features() const override { return features_; }
  void launch(Stream& stream, const gpu::Job& job, const gpu::LaunchShape& shape) override;
  std::shared_ptr<const gpu::Routine> prepare(const gpu::ConvProblem& problem,
                                              gpu::RoutineLimits limits) override;
  std::shared_ptr<const gpu::Routine> prepare(const gpu::ProductProblem& problem,
                                              gpu::RoutineLimits limits) override;
  std::vector<double> time(const gpu::Routines& candidates, const gpu::ConvProblem& problem) override;

 private:
  cublasLtHandle_t cublas();

  int device_;
  gpu::GpuFeatures features_;
  Abilities abilities_;
  /// Waiting for the whole device is an error while any stream records.
  std::shared_mutex recordings_;
  /// Guards what follows.
  std::mutex preparation_;
  CudaStream preparation_stream_;
  cublasLtHandle_t cublas_ = nullptr;
};

}  // namespace sardonyx::cuda
