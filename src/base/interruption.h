#pragma once

#include <atomic>
#include <chrono>
#include <functional>

namespace sardonyx {

/// While it exists, its thread's work can be stopped wherever check() is called.
class Interruption {
 public:
  /// As in RunOptions.
  Interruption(const std::atomic<bool>* terminate, const std::function<void()>& poll);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// Throws if the thread's work is to stop.
  static void check();

 private:
  const std::atomic<bool>* terminate_;
  const std::function<void()>& poll_;
  std::chrono::nanoseconds last_poll_;
  Interruption* outer_;
};

}  // namespace sardonyx
