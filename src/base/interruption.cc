#include "base/interruption.h"

#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/platform/float_mode.h"

namespace sardonyx {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{100};

thread_local Interruption* innermost = nullptr;
thread_local double* work_left = nullptr;

/// A fifth of the cost of steady_clock, which matters between the steps of a tiny model.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

Interruption::Interruption(const std::atomic<bool>* terminate, const std::function<void()>& poll)
    : terminate_(terminate), poll_(poll), last_poll_(coarse_time()), outer_(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer_; }

void Interruption::check() {
  Interruption* own = innermost;
  if (!own) return;
  if (own->terminate_ && own->terminate_->load(std::memory_order_relaxed))
    fail(ErrorCode::kFail, "The run was stopped because its terminate flag is set");
  if (!own->poll_ || coarse_time() - own->last_poll_ < kPollPeriod) return;
  // The run around this may be flushing denormals.
  const FloatMode mode(FloatMode::standard());
  own->poll_();
  own->last_poll_ = coarse_time();
}

WorkLimit::WorkLimit(double& left) : outer_(std::exchange(work_left, &left)) {}

WorkLimit::~WorkLimit() { work_left = outer_; }

void WorkLimit::spend(double work) {
  if (!work_left) return;
  if (work > *work_left) throw Reached{};
  *work_left -= work;
}

}  // namespace sardonyx
