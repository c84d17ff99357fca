#pragma once

#include "sardonyx/environment.h"

/// A process has one at most. Making another only counts a further user of the first.
struct OrtEnv {
  sardonyx::Environment environment;
  /// For the sessions that use its threads.
  bool flushes_denormals = false;
  int users = 0;
};

struct OrtCustomHandleType;

namespace sardonyx::c_api {

/// Gets its own pointer, the severity, a category, the log's id, a place in the code, and the message.
using LogFunction = void (*)(void*, int, const char*, const char*, const char*, const char*);

using ThreadStarter = const OrtCustomHandleType* (*)(void*, void (*)(void*), void*);
using ThreadJoiner = void (*)(const OrtCustomHandleType*);
inline constexpr char kThreadStarters[] = "a caller's function for starting threads";

LogSink sink_for(LogFunction function, void* state);
/// Throws for a number that is no severity.
Severity severity_of(int level);

/// Tells the process's environment, if there is one, that a setting has no effect.
void warn_of_idle(const std::string& setting);

}  // namespace sardonyx::c_api
