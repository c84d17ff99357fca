#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <variant>

#include "gpu/gpu_provider.h"
#include "runtime/device/accelerator.h"

namespace sardonyx::gpu {

/// The GPU as one model uses it.
class Target {
 public:
  using Problem = std::variant<ConvProblem, ProductProblem>;

  Target(Backend& device, const Options& chosen)
      : backend(device), features(device.features()), options(chosen), memory(device, chosen.memory_limit) {}

  /// Null if the library has none. Layers and plans with the same problem share one. If the library refuses
  /// it in a run, it throws StepRefused, whose avoid() makes this give the library's next candidate.
  std::shared_ptr<const Routine> routine(const Problem& problem) const;

  Backend& backend;
  const GpuFeatures features;
  const Options options;
  const DeviceMemory memory;
  mutable DeviceActivity activity;

 private:
  class Candidate;

  std::shared_ptr<const Routine> next_candidate(const Problem& problem) const;
  void pass_over(const Problem& problem, size_t rank, const std::string& reason) const;

  mutable std::mutex mutex_;
  mutable std::map<Problem, std::shared_ptr<const Routine>> routines_;
  /// How many candidates have been refused, for the problems that had any.
  mutable std::map<Problem, size_t> refusals_;
};

inline bool is_good(const std::shared_ptr<const Routine>& routine) {
  return routine && !routine->is_last_resort();
}

}  // namespace sardonyx::gpu
