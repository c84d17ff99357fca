#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "base/platform/mutex.h"

// What concurrent runs keep for later ones.
namespace sardonyx {

/// The plans that were used last.
template <class Plan>
class PlanCache {
 public:
  /// `make` runs without the lock, so two threads may both make a plan.
  template <class Fits, class Make>
  std::shared_ptr<const Plan> find_or_make(const Fits& fits, const Make& make) {
    {
      const std::lock_guard lock(mutex_);
      const auto cached = std::ranges::find_if(plans_, [&](const auto& plan) { return fits(*plan); });
      if (cached != plans_.end()) {
        plans_.splice(plans_.begin(), plans_, cached);
        return plans_.front();
      }
    }
    auto plan = std::make_shared<const Plan>(make());
    const std::lock_guard lock(mutex_);
    plans_.push_front(plan);
    if (plans_.size() > kMostPlans) plans_.pop_back();
    return plan;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    plans_.clear();
  }

 private:
  static constexpr size_t kMostPlans = 64;

  Mutex mutex_;
  /// The most recently used comes first.
  std::list<std::shared_ptr<const Plan>> plans_;
};

/// The executors that no run is using.
template <class Executor>
class IdleExecutors {
 public:
  /// Makes one from the arguments if none is idle.
  template <class... Arguments>
  std::unique_ptr<Executor> take(const Arguments&... arguments) {
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      std::unique_ptr<Executor> executor = std::move(idle_.back());
      idle_.pop_back();
      return executor;
    }
    return std::make_unique<Executor>(arguments...);
  }

  void give_back(std::unique_ptr<Executor> executor) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(executor));
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    idle_.clear();
  }

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<Executor>> idle_;
};

}  // namespace sardonyx
