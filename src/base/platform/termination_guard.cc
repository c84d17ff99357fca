#include "base/platform/termination_guard.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <map>
#include <thread>

namespace sardonyx {
namespace {

struct State {
  Mutex mutex;
  /// Set by a guard, or by the handler that ends the process. A handler never waits for it.
  std::atomic<bool> is_busy = false;
  std::atomic<int> waiting_signal = 0;
  /// With the process that made each, since a forked child must leave its parent's files.
  std::map<std::string, pid_t> files;
};

/// Never destroyed, since a signal may come during the exit.
State& state() {
  static auto* only = new State;
  return *only;
}

void end_process_unless_busy() {
  const int number = state().waiting_signal;
  if (number == 0 || state().is_busy.exchange(true)) return;
  for (const auto& [path, process] : state().files) {
    if (process == getpid()) unlink(path.c_str());
  }
  std::signal(number, SIG_DFL);
  kill(getpid(), number);
}

void on_signal(int number) {
  state().waiting_signal = number;
  end_process_unless_busy();
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  // These signals do not end the first process of a container.
  if (getpid() == 1) return;
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

TerminationGuard::TerminationGuard() : lock_(state().mutex) {
  while (state().is_busy.exchange(true)) std::this_thread::yield();
  replace_handlers(SIG_DFL, on_signal);
}

TerminationGuard::~TerminationGuard() {
  if (state().files.empty()) replace_handlers(on_signal, SIG_DFL);
  state().is_busy = false;
  end_process_unless_busy();
}

void TerminationGuard::remove_on_termination(const std::string& path) { state().files[path] = getpid(); }

void TerminationGuard::keep(const std::string& path) { state().files.erase(path); }

}  // namespace sardonyx
