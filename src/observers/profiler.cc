#include "sardonyx/profiler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "observers/counters_file.h"
#include "observers/step_recorder.h"
#include "observers/trace_format.h"

namespace sardonyx {
namespace {

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, 1, ',');
  return digits;
}

}  // namespace

struct Profiler::State {
  void warn(std::string warning) {
    const std::scoped_lock lock(mutex);
    warnings.push_back(std::move(warning));
  }

  /// One warning for the events in `refused` and those that the profile has a problem with.
  void warn_of_counters(const Profile& profile, std::vector<std::string> refused = {}) {
    for (size_t i = 0; i < events.size(); ++i) {
      if (!profile.counter_problems[i].empty())
        refused.push_back(format_text("'{}': {}", events[i], profile.counter_problems[i]));
    }
    if (!refused.empty())
      warn(format_text("Profiling goes on without counting {}.", join(refused, "; and ")));
  }

  std::vector<std::string> events;
  std::vector<std::string> labels;
  std::optional<StepRecorder> recorder;
  int64_t start_time = 0;
  Mutex mutex;
  std::vector<std::string> warnings;
};

Profiler::Profiler(const ProfilerOptions& options) : state_(std::make_shared<State>()) {
  std::vector<LabelledEvent> wanted;
  try {
    if (!options.counters_file.empty()) wanted = read_counters_file(options.counters_file);
  } catch (const Error& error) {
    state_->warn(format_text("Profiling goes on without counters, since '{}' cannot be read: {}.",
                             options.counters_file, error.what()));
  }
  std::vector<std::string> refused;
  for (const auto& [event, label] : wanted) {
    if (is_trace_argument(label) || std::ranges::count(state_->labels, label) > 0) {
      refused.push_back(format_text("'{}': its label '{}' is in use", event, label));
    } else {
      state_->events.push_back(event);
      state_->labels.push_back(label);
    }
  }
  state_->start_time = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  state_->recorder.emplace(state_->events, options.most_events);
  state_->warn_of_counters(recorder().take(), std::move(refused));
}

int64_t Profiler::start_time() const { return state_->start_time; }

const std::vector<std::string>& Profiler::counter_labels() const { return state_->labels; }

Profile Profiler::take() const {
  Profile profile = recorder().take();
  state_->warn_of_counters(profile);
  if (profile.dropped_events > 0) {
    state_->warn(format_text("The profile was full, so its last {} events are missing.",
                             with_commas(profile.dropped_events)));
  }
  return profile;
}

std::vector<std::string> Profiler::take_warnings() const {
  const std::scoped_lock lock(state_->mutex);
  return std::exchange(state_->warnings, {});
}

StepRecorder& Profiler::recorder() const { return *state_->recorder; }

}  // namespace sardonyx
