#include "runtime/device/device_activity.h"

#include <utility>

namespace sardonyx {

void DeviceActivity::note_capture() {
  const std::lock_guard lock(mutex_);
  ++summary_.captures;
}

void DeviceActivity::note_failed_capture(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  summary_.capture_failure = reason;
  if (++summary_.failed_captures > 1) return;
  warnings_.push_back(
      "A run could not be captured as a CUDA graph, so its kernels were launched one by one, which is "
      "slower. Set enable_cuda_graph to 0 to stop trying. The cause: " +
      reason);
}

void DeviceActivity::note_replay() {
  const std::lock_guard lock(mutex_);
  ++summary_.replays;
}

void DeviceActivity::note_refusal(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  ++summary_.refusals;
  summary_.refusal = reason;
}

void DeviceActivity::note_plain_sums(const std::string& node) {
  const std::lock_guard lock(mutex_);
  summary_.plain_sum_nodes.insert(node);
  if (summary_.refusals == 0 || std::exchange(has_warned_of_refusal_, true)) return;
  warnings_.push_back("No library takes the node '" + node +
                      "', so it runs on a slow kernel. The last refusal: " + summary_.refusal);
}

void DeviceActivity::note_last_resort(const std::string& node) {
  const std::lock_guard lock(mutex_);
  summary_.last_resort_nodes.insert(node);
}

GpuActivity DeviceActivity::summary() const {
  const std::lock_guard lock(mutex_);
  return summary_;
}

std::vector<std::string> DeviceActivity::take_warnings() {
  const std::lock_guard lock(mutex_);
  return std::exchange(warnings_, {});
}

}  // namespace sardonyx
