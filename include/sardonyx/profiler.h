#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sardonyx/export.h"
#include "sardonyx/profile.h"

// Session::start_profiling is the short way to a trace file. These are its parts, for a program that wants
// the numbers themselves, or one profile of several sessions.
namespace sardonyx {

class Session;
class StepRecorder;

struct ProfilerOptions {
  /// A JSON object that gives libpfm4's name of each event to count, with a label for it. May be empty.
  std::string counters_file;
  /// ONNX Runtime stops at the same number. With no counters they take 32 MB.
  size_t most_events = 1'000'000;
};

/// Records the steps of the sessions that it is given to with Session::set_profiler. Its clock starts when it
/// is made. Copies share the record, and any number of threads may use it at once.
class SARDONYX_API Profiler {
 public:
  /// A file or a counter that cannot be used gives a warning, not an error.
  explicit Profiler(const ProfilerOptions& options = {});

  /// In nanoseconds since 1970.
  int64_t start_time() const;
  /// One for each column of counts in Profile::events.
  const std::vector<std::string>& counter_labels() const;
  /// What has been recorded since the last call.
  Profile take() const;
  /// What the user should be told, since the last call. The constructor and take() add to it.
  std::vector<std::string> take_warnings() const;

 private:
  friend class Profiling;
  friend class Trace;
  struct State;

  StepRecorder& recorder() const;

  std::shared_ptr<State> state_;
};

/// A profile as a file in ONNX Runtime's format, which chrome://tracing and Perfetto show.
class SARDONYX_API Trace {
 public:
  /// Creates an empty file, whose name is the prefix followed by the date and the time.
  Trace(Profiler profiler, const std::string& prefix);

  const Profiler& profiler() const { return profiler_; }
  /// Makes the trace begin with the loading of a session, which should have come after the profiler's making.
  void note_loading(const Session& session);
  /// Fills the file with what the profiler has recorded, and returns its name. A forked child leaves the file
  /// to its parent, and gets "".
  std::string write() const;

 private:
  Profiler profiler_;
  int process_;
  std::string name_;
  /// The working directory may change before the trace is written.
  std::string absolute_path_;
  std::vector<ProfiledPhase> loading_;
};

}  // namespace sardonyx
