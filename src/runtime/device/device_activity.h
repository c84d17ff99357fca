#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "sardonyx/tools/gpu.h"

namespace sardonyx {

/// Counts what a session's runs do on a device, including the setbacks that cost only time. Any number of
/// threads may use it at once.
class DeviceActivity {
 public:
  void note_capture();
  /// The first gives a warning.
  void note_failed_capture(const std::string& reason);
  void note_replay();
  void note_refusal(const std::string& reason);
  /// The first that follows a refusal gives a warning.
  void note_plain_sums(const std::string& node);
  void note_last_resort(const std::string& node);

  GpuActivity summary() const;
  /// Gives each warning once.
  std::vector<std::string> take_warnings();

 private:
  mutable std::mutex mutex_;
  GpuActivity summary_;
  std::vector<std::string> warnings_;
  bool has_warned_of_refusal_ = false;
};

}  // namespace sardonyx
