#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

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

/// While it exists, bounds the work that its thread's kernels report, in rough operations.
class WorkLimit {
 public:
  struct Reached {};

  /// Spending lowers `left`.
  explicit WorkLimit(double& left);
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;
  ~WorkLimit();

  /// Throws Reached, and spends nothing, if the thread has a limit with less than this left.
  static void spend(double work);

 private:
  double* outer_;
};

/// Calls Interruption::check() every few milliseconds, in work that grows faster than its tensors and cannot
/// be cut into a pool's tasks.
class WorkMeter {
 public:
  /// In rough operations.
  void count(int64_t work) {
    unchecked_ += work;
    if (unchecked_ < kWorkBetweenChecks) [[likely]]
      return;
    WorkLimit::spend(kOperationsPerCount * static_cast<double>(std::exchange(unchecked_, 0)));
    Interruption::check();
  }

  /// The same comparison, counted.
  template <class Less = std::less<>>
  auto counting(Less less = {}) {
    return [this, less](const auto& a, const auto& b) {
      count(1);
      return less(a, b);
    };
  }

 private:
  static constexpr int64_t kWorkBetweenChecks = 1 << 18;
  /// Such work is scalar, and full of branches.
  static constexpr double kOperationsPerCount = 16;

  int64_t unchecked_ = 0;
};

}  // namespace sardonyx
