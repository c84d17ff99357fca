#pragma once

#include "c_api/values.h"
#include "sardonyx/session.h"

struct OrtRunOptions {
  std::atomic<bool> terminate = false;
  sardonyx::Config config;
  /// These three are only kept, since a run logs nothing.
  int log_severity = -1;
  int log_verbosity = 0;
  std::string tag;
};

namespace sardonyx::c_api {

/// An output that the caller asks for.
struct Wanted {
  /// Its position among the session's outputs.
  size_t index;
  /// If this holds a tensor, the run fills it. Otherwise the run puts a new value here.
  OrtValue value;
  /// For a new value.
  int device = kHost;
};

/// The feeds are in the callers' form, and in the order of Session::input_index().
void run_session(const Session& session, const OrtRunOptions* options, std::vector<Value> feeds,
                 std::span<Wanted> outputs);

/// A place for each feed of a session.
std::vector<Value> empty_feeds(const Session& session);

}  // namespace sardonyx::c_api
