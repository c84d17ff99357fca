#include "c_api/session.h"

#include <atomic>
#include "c_api/custom/operators.h"

#include "c_api/environment.h"
#include "c_api/memory.h"
#include "c_api/table.h"
#include "c_api/types.h"

/// Each session packs its own weights, so this holds nothing.
struct OrtPrepackedWeightsContainer {};

namespace sardonyx::c_api {
namespace {

constexpr char kExternalFolderKey[] = "session.model_external_initializers_file_folder_path";

SessionOptions settle(const OrtEnv& env, const OrtSessionOptions* given) {
  SessionOptions options = given ? given->options : SessionOptions{};
  options.environment = env.environment;
  // An environment has both the log and the threads, so a session that shares the one shares the other.
  if (options.shares_threads) {
    if (env.flushes_denormals) options.config.emplace(kDenormalsAsZeroKey, "1");
    if (given->log_sink) warn_of_idle("a log function for a session that uses the global threads");
  } else if (given && given->log_sink) {
    options.environment = Environment(
        {.threads = 1, .log_sink = given->log_sink, .log_severity = env.environment.log_severity()});
  }
  if (const auto folder = options.config.extract(kExternalFolderKey))
    options.external_data.folder = folder.mapped();
  return options;
}

void stop_if_cancelled(const OrtSessionOptions* given) {
  constexpr auto kLoadCancelled = static_cast<ErrorCode>(12);
  if (given && std::atomic_ref(given->is_cancelled).load())
    throw Error(kLoadCancelled, "The loading was cancelled.");
}

OrtSession* open_model(const OrtEnv& env, const ModelSource& source, const OrtSessionOptions* given) {
  SessionOptions options = settle(env, given);
  if (given) add_operators(given->domains, options);
  stop_if_cancelled(given);
  const auto* path = std::get_if<std::string>(&source);
  Session session = path ? Session::from_file(*path, options)
                         : Session::from_bytes(std::get<std::span<const std::byte>>(source), options);
  stop_if_cancelled(given);
  return new OrtSession{std::move(session)};
}

OrtSession* open_bytes(const OrtEnv& env, const void* data, size_t size, const OrtSessionOptions* options) {
  return open_model(env, array_of(static_cast<const std::byte*>(data), size, "the model's bytes"), options);
}

const Port& port_at(const std::vector<Port>& ports, size_t index) {
  if (index >= ports.size())
    throw Error(ErrorCode::kFail,
                "The index " + std::to_string(index) + " is not below " + std::to_string(ports.size()) + ".");
  return ports[index];
}

template <const std::vector<Port>& (Session::*kPorts)() const>
void add_ports(Table& table, const char* count_function, const char* name_function,
               const char* type_function) {
  table.add(count_function,
            [](const OrtSession& given, size_t& out) { out = (given.session.*kPorts)().size(); });
  table.add(name_function, [](const OrtSession& given, size_t index, OrtAllocator& allocator, char*& out) {
    out = hand_over(allocator, port_at((given.session.*kPorts)(), index).name);
  });
  table.add(type_function, [](const OrtSession& given, size_t index, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(port_at((given.session.*kPorts)(), index).type);
  });
}

/// Every session takes its inputs from the host and gives its outputs there, unless they are bound elsewhere.
void place_on_host(const std::vector<Port>& ports, const OrtMemoryInfo** out, size_t count) {
  if (count != ports.size()) refuse("There must be room for " + std::to_string(ports.size()) + " results.");
  for (const OrtMemoryInfo*& place : array_of(out, count, "results")) place = &info_of(default_allocator());
}

}  // namespace

void add_session_functions(Table& table) {
  using Container = OrtPrepackedWeightsContainer;
  table.add("CreateSession",
            [](const OrtEnv& env, Text path, const OrtSessionOptions* options, OrtSession*& out) {
              out = nullptr;
              out = open_model(env, path, options);
            });
  table.add("CreateSessionFromArray", [](const OrtEnv& env, const void* data, size_t size,
                                         const OrtSessionOptions* options, OrtSession*& out) {
    out = nullptr;
    out = open_bytes(env, data, size, options);
  });
  table.add("CreateSessionWithPrepackedWeightsContainer",
            [](const OrtEnv& env, Text path, const OrtSessionOptions* options, Container*, OrtSession*& out) {
              out = nullptr;
              out = open_model(env, path, options);
            });
  table.add("CreateSessionFromArrayWithPrepackedWeightsContainer",
            [](const OrtEnv& env, const void* data, size_t size, const OrtSessionOptions* options, Container*,
               OrtSession*& out) {
              out = nullptr;
              out = open_bytes(env, data, size, options);
            });
  table.add_release<OrtSession>("ReleaseSession");
  table.add("CreatePrepackedWeightsContainer", [](Container*& out) { out = new Container; });
  table.add_release<Container>("ReleasePrepackedWeightsContainer");

  add_ports<&Session::inputs>(table, "SessionGetInputCount", "SessionGetInputName",
                              "SessionGetInputTypeInfo");
  add_ports<&Session::outputs>(table, "SessionGetOutputCount", "SessionGetOutputName",
                               "SessionGetOutputTypeInfo");
  add_ports<&Session::overridable_initializers>(table, "SessionGetOverridableInitializerCount",
                                                "SessionGetOverridableInitializerName",
                                                "SessionGetOverridableInitializerTypeInfo");
  table.add("SessionGetMemoryInfoForInputs",
            [](const OrtSession& given, const OrtMemoryInfo** out, size_t count) {
              place_on_host(given.session.inputs(), out, count);
            });
  table.add("SessionGetMemoryInfoForOutputs",
            [](const OrtSession& given, const OrtMemoryInfo** out, size_t count) {
              place_on_host(given.session.outputs(), out, count);
            });

  // These are hints for providers that Sardonyx lacks.
  table.add("SetEpDynamicOptions", [](OrtSession&, const char* const*, const char* const*, size_t) {});
  // No graph is ever captured at a caller's request.
  table.add("SessionReleaseCapturedGraph", [](OrtSession&, int) {});
  table.add("SessionEndProfiling", [](OrtSession& given, OrtAllocator& allocator, char*& out) {
    out = hand_over(allocator, given.session.end_profiling());
  });
  table.add("SessionGetProfilingStartTimeNs",
            [](const OrtSession& given, uint64_t& out) { out = given.session.profiling_start_time(); });
}

}  // namespace sardonyx::c_api
