#include "c_api/environment.h"

#include <algorithm>
#include <mutex>

#include "c_api/memory.h"
#include "c_api/table.h"

struct OrtArenaCfg;

struct OrtThreadingOptions {
  int threads = 0;
  bool flushes_denormals = false;
  bool has_affinities = false;
  bool has_starter = false;
};

/// Callers fill this in, so its layout is fixed. It goes on with entries for plugin providers.
struct OrtEnvCreationOptions {
  uint32_t version;
  int32_t log_level;
  const char* log_id;
  sardonyx::c_api::LogFunction log;
  void* log_state;
  const OrtThreadingOptions* threading;
};

namespace sardonyx::c_api {
namespace {

std::mutex process_mutex;
OrtEnv* process_environment = nullptr;

OrtEnv* share_environment(LogSink sink, int level, const char* log_id, const OrtThreadingOptions& threading) {
  const Severity severity = severity_of(level);
  const std::scoped_lock lock(process_mutex);
  if (!process_environment) {
    process_environment = new OrtEnv{Environment({.threads = threading.threads,
                                                  .log_sink = std::move(sink),
                                                  .log_severity = severity,
                                                  .log_id = log_id ? log_id : ""}),
                                     threading.flushes_denormals};
  }
  ++process_environment->users;
  return process_environment;
}

OrtEnv* open_environment(LogSink sink, int level, const char* log_id,
                         const OrtThreadingOptions& threading = {}) {
  OrtEnv* shared = share_environment(std::move(sink), level, log_id, threading);
  if (threading.has_affinities) warn_of_idle("the affinities of threads");
  if (threading.has_starter) warn_of_idle(kThreadStarters);
  return shared;
}

void add_threading_options(Table& table) {
  using Options = OrtThreadingOptions;
  table.add("CreateThreadingOptions", [](Options*& out) { out = new Options; });
  table.add_release<Options>("ReleaseThreadingOptions");
  table.add("SetGlobalIntraOpNumThreads",
            [](Options& options, int threads) { options.threads = std::max(threads, 0); });
  table.add("SetGlobalDenormalAsZero", [](Options& options) { options.flushes_denormals = true; });
  table.add("SetGlobalIntraOpThreadAffinity", [](Options& options, Text) { options.has_affinities = true; });
  table.add("SetGlobalCustomCreateThreadFn",
            [](Options& options, ThreadStarter start) { options.has_starter = start != nullptr; });
  table.add("SetGlobalCustomThreadCreationOptions", [](Options&, void*) {});
  table.add("SetGlobalCustomJoinThreadFn", [](Options&, ThreadJoiner) {});
  // Nodes run one at a time, and idle threads soon sleep.
  table.add("SetGlobalInterOpNumThreads", [](Options&, int) {});
  table.add("SetGlobalSpinControl", [](Options&, int) {});
}

}  // namespace

LogSink sink_for(LogFunction function, void* state) {
  if (!function) return log_to_stderr;
  return [function, state](const LogMessage& message) {
    function(state, static_cast<int>(message.severity), "sardonyx", message.log_id.c_str(), "",
             message.text.c_str());
  };
}

Severity severity_of(int level) {
  if (level < 0 || level > static_cast<int>(Severity::kFatal))
    refuse("A severity is between 0 and 4, not " + std::to_string(level) + ".");
  return static_cast<Severity>(level);
}

void warn_of_idle(const std::string& setting) {
  Logger logger;
  {
    const std::scoped_lock lock(process_mutex);
    if (process_environment) logger = process_environment->environment.logger();
  }
  logger.write(Severity::kWarning,
               "Sardonyx does not support " + setting + ", so that setting has no effect.");
}

void add_environment_functions(Table& table) {
  add_threading_options(table);
  table.add("CreateEnv", [](int level, const char* log_id, OrtEnv*& out) {
    out = open_environment(log_to_stderr, level, log_id);
  });
  table.add("CreateEnvWithCustomLogger",
            [](LogFunction log, void* state, int level, const char* log_id, OrtEnv*& out) {
              out = open_environment(sink_for(log, state), level, log_id);
            });
  table.add("CreateEnvWithGlobalThreadPools",
            [](int level, const char* log_id, const OrtThreadingOptions& threading, OrtEnv*& out) {
              out = open_environment(log_to_stderr, level, log_id, threading);
            });
  table.add(
      "CreateEnvWithCustomLoggerAndGlobalThreadPools",
      [](LogFunction log, void* state, int level, const char* log_id, const OrtThreadingOptions& threading,
         OrtEnv*& out) { out = open_environment(sink_for(log, state), level, log_id, threading); });
  table.add("CreateEnvWithOptions", [](const OrtEnvCreationOptions& given, OrtEnv*& out) {
    out = open_environment(sink_for(given.log, given.log_state), given.log_level, given.log_id,
                           given.threading ? *given.threading : OrtThreadingOptions{});
  });
  table.add_plain("ReleaseEnv", [](OrtEnv* released) {
    const std::scoped_lock lock(process_mutex);
    if (released && released == process_environment && --released->users == 0)
      delete std::exchange(process_environment, nullptr);
  });
  table.add("UpdateEnvWithCustomLogLevel",
            [](OrtEnv& env, int level) { env.environment.set_log_severity(severity_of(level)); });

  table.add_plain("GetBuildInfoString",
                  [] { return "Sardonyx " SARDONYX_VERSION ", with the C API of ONNX Runtime"; });

  // There is no telemetry.
  table.add("EnableTelemetryEvents", [](const OrtEnv*) {});
  table.add("DisableTelemetryEvents", [](const OrtEnv*) {});
  table.add("SetLanguageProjection", [](const OrtEnv*, int) {});

  // A run works in the engine's own arena, whatever is registered.
  table.add("CreateAndRegisterAllocator", [](OrtEnv&, const OrtMemoryInfo&, const OrtArenaCfg*) {});
  table.add("CreateAndRegisterAllocatorV2", [](OrtEnv&, Text, const OrtMemoryInfo&, const OrtArenaCfg*,
                                               const char* const*, const char* const*, size_t) {});
  table.add("RegisterAllocator",
            [](OrtEnv&, OrtAllocator&) { warn_of_idle("a caller's allocator for sessions"); });
  table.add("UnregisterAllocator", [](OrtEnv&, const OrtMemoryInfo&) {});
  table.add("GetSharedAllocator", [](OrtEnv&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    out = memory.device_type == OrtMemoryInfo::kCpu ? &default_allocator() : nullptr;
  });
}

}  // namespace sardonyx::c_api
