#pragma once

#include <mutex>
#include <string>

#include "base/platform/mutex.h"

namespace sardonyx {

/// While one exists, a SIGTERM, SIGINT, SIGHUP or SIGQUIT that would end the process waits. A signal that the
/// program handles or ignores is left alone. A thread may have only one guard at a time.
class TerminationGuard {
 public:
  TerminationGuard();
  TerminationGuard(const TerminationGuard&) = delete;
  TerminationGuard& operator=(const TerminationGuard&) = delete;
  ~TerminationGuard();

  /// Until keep(), even after the guard has gone, such a signal removes this file on its way.
  void remove_on_termination(const std::string& path);
  void keep(const std::string& path);

 private:
  std::scoped_lock<Mutex> lock_;
};

}  // namespace sardonyx
