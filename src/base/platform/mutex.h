#pragma once

#include <list>
#include <mutex>

namespace sardonyx {

/// A mutex that fork() waits for, so that the child finds it free and what it guards whole.
class Mutex {
 public:
  Mutex();
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;
  ~Mutex();

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  std::list<std::mutex*>::iterator entry_;
};

}  // namespace sardonyx
