#include "base/platform/mutex.h"

#include <pthread.h>

#include <algorithm>
#include <thread>

namespace sardonyx {
namespace {

struct Register {
  std::mutex guard;
  std::list<std::mutex*> mutexes;
};

Register& the_register();

/// Lets go of all whenever one is taken, since its holder may need another before it can finish.
void lock_all() {
  Register& all = the_register();
  while (true) {
    all.guard.lock();
    const auto taken =
        std::ranges::find_if_not(all.mutexes, [](std::mutex* each) { return each->try_lock(); });
    if (taken == all.mutexes.end()) return;
    std::for_each(all.mutexes.begin(), taken, [](std::mutex* each) { each->unlock(); });
    all.guard.unlock();
    std::this_thread::yield();
  }
}

void unlock_all() {
  for (std::mutex* each : the_register().mutexes) each->unlock();
  the_register().guard.unlock();
}

/// Never destroyed, since a model may outlive the static objects.
Register& the_register() {
  static auto* all = new Register;
  [[maybe_unused]] static const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);
  return *all;
}

}  // namespace

Mutex::Mutex() {
  Register& all = the_register();
  const std::lock_guard lock(all.guard);
  entry_ = all.mutexes.insert(all.mutexes.end(), &mutex_);
}

Mutex::~Mutex() {
  const std::lock_guard lock(the_register().guard);
  the_register().mutexes.erase(entry_);
}

}  // namespace sardonyx
