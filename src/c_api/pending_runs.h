#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <memory>

#include "sardonyx/background.h"

namespace sardonyx::c_api {

/// The runs that a session has in the background. Its destructor waits for them and their callbacks, since
/// callers free what those use as soon as they have released the session.
class PendingRuns {
 public:
  PendingRuns() = default;
  PendingRuns(const PendingRuns&) = delete;
  PendingRuns& operator=(const PendingRuns&) = delete;

  ~PendingRuns() {
    // A callback may release its own session, and a forked child has none of its parent's runs.
    if (serving == count_.get() || process_ != getpid()) return;
    while (const int left = *count_) count_->wait(left);
  }

  void start(std::function<void()> run) {
    ++*count_;
    try {
      run_in_background(this, [count = count_, run = std::move(run)] {
        serving = count.get();
        run();
        serving = nullptr;
        finish(*count);
      });
    } catch (...) {
      finish(*count_);
      throw;
    }
  }

 private:
  using Count = std::atomic<int>;

  static void finish(Count& count) {
    if (--count == 0) count.notify_all();
  }

  static inline thread_local const Count* serving = nullptr;

  std::shared_ptr<Count> count_ = std::make_shared<Count>(0);
  pid_t process_ = getpid();
};

}  // namespace sardonyx::c_api
