#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <variant>

#include "gpu/gpu_provider.h"
#include "gpu/tiling.h"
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

  /// A problem, the activation after it, and whether that would cost the library a pass.
  using Search = std::tuple<ConvProblem, Opcode, bool>;
  /// What `search` gives, or gave for an earlier layer or plan.
  std::optional<Tiling> searched(const Search& key, FunctionRef<std::optional<Tiling>()> search) const;

  using Packer = Tensor (*)(const Tensor&);
  /// A constant in that form on the device. Its readers share it, and must not outlive the wire.
  std::shared_ptr<void> packed(const Wire& constant, Packer pack) const;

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
  mutable std::map<std::pair<const Wire*, Packer>, std::weak_ptr<void>> packed_;
  /// A search calls routines, so it cannot hold their lock.
  mutable std::mutex search_mutex_;
  mutable std::map<Search, std::optional<Tiling>> searches_;
};

inline bool is_good(const std::shared_ptr<const Routine>& routine) {
  return routine && !routine->is_last_resort();
}

}  // namespace sardonyx::gpu
