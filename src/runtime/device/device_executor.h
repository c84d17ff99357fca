#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device/device_plan.h"

namespace sardonyx {

/// The stream, the arena and the pinned memory of one run of a region at a time. After an exception it is
/// discarded.
class DeviceExecutor {
 public:
  explicit DeviceExecutor(const DeviceSchedule& loaded);

  /// Fills `outputs` and waits for that. Each tensor is on the host or on this device, where it is used in
  /// place. After a StepRefused, the device is still sound and the inputs are as they were.
  void run(const std::shared_ptr<const DevicePlan>& plan, std::span<const Value> inputs,
           std::span<Tensor> outputs, ThreadPool& pool);

 private:
  /// Where the device finds an input or leaves an output.
  struct End {
    std::byte* address;
    /// Whether kernels use that memory, or else it is copied to or from the arena.
    bool is_direct;

    bool operator==(const End&) const = default;
  };
  /// A recording holds addresses, so it serves only a run with the same ends.
  struct Precedent {
    std::shared_ptr<const DevicePlan> plan;
    std::vector<End> ends;
    int attempts = 0;
    std::unique_ptr<Recording> recording;
  };

  void make_room(const DevicePlan& plan);
  std::byte* in_arena(size_t offset, size_t bytes);
  End end_of(const Tensor& tensor, const DevicePlan::Port& port, bool may_be_direct) const;
  void enqueue(const DevicePlan& plan, std::span<const End> ends);
  void replay_or_enqueue(const std::shared_ptr<const DevicePlan>& plan, const std::vector<End>& ends);
  /// Null if that fails.
  std::unique_ptr<Recording> record(const DevicePlan& plan, std::span<const End> ends);
  void check_faults(const DevicePlan& plan) const;
  int32_t* faults() const { return static_cast<int32_t*>(faults_.get()); }

  const DeviceSchedule& loaded_;
  Device& device_;
  std::shared_ptr<void> arena_;
  size_t arena_bytes_ = 0;
  /// A sanitizer cannot see an overrun inside one allocation, so for its sake each part can have its own.
  bool splits_arena_;
  /// By offset and size, in which a view and a result that overwrites its input agree with their source.
  std::map<std::pair<size_t, size_t>, std::shared_ptr<void>> arena_parts_;
  std::shared_ptr<void> staging_;
  size_t staging_bytes_ = 0;
  /// A flag for each node, in pinned memory.
  std::shared_ptr<void> faults_;
  /// The most recent comes first.
  std::list<Precedent> precedents_;
  /// Last, so that its work is over before the memory goes.
  std::unique_ptr<Stream> stream_;
};

}  // namespace sardonyx
