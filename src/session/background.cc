#include "sardonyx/background.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace sardonyx {
namespace {

// Each run has its session's threads and an arena of its own, so more would only take memory.
constexpr int kJobsAtOnce = 4;
constexpr std::chrono::milliseconds kPollPeriod{100};

/// The background threads of one process. A thread ends as soon as its owner has no job for it.
class JobThreads {
 public:
  /// Never destroyed, since a job may outlive the static objects. A forked child has none of its parent's
  /// threads, so it starts anew.
  static JobThreads& current() {
    static std::atomic<JobThreads*> workers = new JobThreads;
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { workers = new JobThreads; });
    return *workers;
  }

  void submit(const void* owner, std::function<void()>& job) {
    const std::scoped_lock lock(mutex_);
    Backlog& backlog = backlogs_[owner];
    if (backlog.threads < kJobsAtOnce) {
      try {
        std::thread([this, owner] { serve(owner); }).detach();
        ++backlog.threads;
      } catch (const std::system_error& error) {
        // A thread that is there already can take the job.
        if (backlog.threads == 0) {
          backlogs_.erase(owner);
          fail(ErrorCode::kFail, "No thread can be started for the run: {}", error.what());
        }
      }
    }
    backlog.jobs.push_back(std::move(job));
  }

  bool becomes_idle_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return idle_.wait_for(lock, time, [&] { return backlogs_.empty(); });
  }

 private:
  struct Backlog {
    std::deque<std::function<void()>> jobs;
    int threads = 0;
  };

  void serve(const void* owner) {
    while (const std::function<void()> job = take(owner)) {
      job();
      // The job has forked, and this is the child.
      if (this != &current()) return;
    }
  }

  /// A thread that gets no job must end.
  std::function<void()> take(const void* owner) {
    const std::scoped_lock lock(mutex_);
    Backlog& backlog = backlogs_.at(owner);
    if (!backlog.jobs.empty()) {
      std::function<void()> job = std::move(backlog.jobs.front());
      backlog.jobs.pop_front();
      return job;
    }
    if (--backlog.threads == 0) {
      backlogs_.erase(owner);
      idle_.notify_all();
    }
    return {};
  }

  std::mutex mutex_;
  std::condition_variable idle_;
  /// Only those of the owners that have work.
  std::map<const void*, Backlog> backlogs_;
};

}  // namespace

void run_in_background(const void* owner, std::function<void()> job) {
  if (!job) fail(ErrorCode::kInvalidArgument, "The job for the background is empty.");
  JobThreads::current().submit(owner, job);
}

void wait_for_background_jobs(const std::function<void()>& poll) {
  while (!JobThreads::current().becomes_idle_within(kPollPeriod)) {
    if (poll) poll();
  }
}

}  // namespace sardonyx
