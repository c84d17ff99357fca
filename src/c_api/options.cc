#include "c_api/options.h"

#include <algorithm>
#include <atomic>

#include "c_api/environment.h"
#include "c_api/key_values.h"
#include "c_api/packing.h"
#include "c_api/table.h"
#include "c_api/values.h"

namespace sardonyx::c_api {
namespace {

using Given = OrtSessionOptions;

OptimizationLevel level_of(int number) {
  const auto level = static_cast<OptimizationLevel>(number);
  if ((level < OptimizationLevel::kNone || level > OptimizationLevel::kLayout) &&
      level != OptimizationLevel::kAll)
    refuse("An optimisation level is 0, 1, 2, 3 or 99, not " + std::to_string(number) + ".");
  return level;
}

void add_tensor(std::map<std::string, Tensor>& tensors, const std::string& name, const OrtValue& value) {
  if (value.tensor().device() != kHost) refuse("The value for '" + name + "' must be on the CPU.");
  if (!tensors.emplace(name, to_engine(value.value).tensor()).second)
    refuse("A value for '" + name + "' has already been added.");
}

void add_plain_settings(Table& table) {
  table.add("SetOptimizedModelFilePath",
            [](Given& given, Text path) { given.options.optimized_model_path = path; });
  table.add("EnableProfiling", [](Given& given, Text prefix) { given.options.profile_prefix = prefix; });
  table.add("DisableProfiling", [](Given& given) { given.options.profile_prefix.reset(); });
  table.add("SetSessionLogId", [](Given& given, Text id) { given.options.log_id = id; });
  table.add("SetSessionLogSeverityLevel", [](Given& given, int level) {
    given.options.log_severity = level == -1 ? std::nullopt : std::optional(severity_of(level));
  });
  table.add("SetUserLoggingFunction", [](Given& given, LogFunction log, void* state) {
    given.log_sink = log ? sink_for(log, state) : nullptr;
  });
  table.add("SetSessionGraphOptimizationLevel",
            [](Given& given, int level) { given.options.optimization = level_of(level); });
  table.add("SetIntraOpNumThreads",
            [](Given& given, int threads) { given.options.threads = std::max(threads, 0); });
  table.add("SessionOptionsSetLoadCancellationFlag",
            [](Given& given, bool cancels) { std::atomic_ref(given.is_cancelled).store(cancels); });
  table.add("DisablePerSessionThreads", [](Given& given) { given.options.shares_threads = true; });
  table.add("AddFreeDimensionOverride", [](Given& given, Text denotation, int64_t length) {
    given.options.denotation_overrides[denotation] = length;
  });
  table.add("AddFreeDimensionOverrideByName", [](Given& given, Text name, int64_t length) {
    given.options.dimension_overrides[name] = length;
  });
}

/// These tune parts of ONNX Runtime that have no counterpart here, and change no result.
void add_idle_settings(Table& table) {
  table.add("SetSessionExecutionMode", [](Given& given, int mode) {
    if (mode != 0 && mode != 1) refuse("An execution mode is 0 or 1, not " + std::to_string(mode) + ".");
    given.execution_mode = mode;
  });
  table.add("GetSessionExecutionMode", [](const Given& given, int& out) { out = given.execution_mode; });
  table.add("SetInterOpNumThreads", [](Given&, int) {});
  table.add("SetSessionLogVerbosityLevel", [](Given&, int) {});
  table.add("EnableMemPattern", [](Given& given) { given.has_memory_pattern = true; });
  table.add("DisableMemPattern", [](Given& given) { given.has_memory_pattern = false; });
  table.add("GetMemPatternEnabled", [](const Given& given, int& out) { out = given.has_memory_pattern; });
  table.add("EnableCpuMemArena", [](Given&) {});
  table.add("DisableCpuMemArena", [](Given&) {});
  table.add("SetDeterministicCompute", [](Given&, bool) {});
  table.add("SessionOptionsSetCustomCreateThreadFn", [](Given&, ThreadStarter start) {
    if (start) warn_of_idle(kThreadStarters);
  });
  table.add("SessionOptionsSetCustomThreadCreationOptions", [](Given&, void*) {});
  table.add("SessionOptionsSetCustomJoinThreadFn", [](Given&, ThreadJoiner) {});
}

void add_config_entries(Table& table) {
  table.add("AddSessionConfigEntry", [](Given& given, Text key, Text value) {
    if (key.empty()) refuse("The key of a configuration entry is empty.");
    given.options.config[key] = value;
  });
  table.add("HasSessionConfigEntry",
            [](const Given& given, Text key, int& out) { out = given.options.config.contains(key); });
  table.add("GetSessionConfigEntry", [](const Given& given, Text key, char* buffer, size_t& size) {
    const auto found = given.options.config.find(key);
    if (found == given.options.config.end()) refuse("There is no configuration entry '" + key + "'.");
    fill_text(found->second, buffer, size);
  });
  table.add("GetSessionOptionsConfigEntries", [](const Given& given, OrtKeyValuePairs*& out) {
    out = new OrtKeyValuePairs(given.options.config);
  });
}

void add_initializers(Table& table) {
  table.add("AddInitializer", [](Given& given, Text name, const OrtValue& value) {
    add_tensor(given.options.initializers, name, value);
  });
  table.add("AddExternalInitializers",
            [](Given& given, const char* const* keys, const OrtValue* const* tensors, size_t count) {
              const auto names = pointers_of(keys, count, "names");
              const auto values = pointers_of(tensors, count, "initializers");
              for (size_t i = 0; i < count; ++i)
                add_tensor(given.options.external_data.tensors, names[i], *values[i]);
            });
  table.add(
      "AddExternalInitializersFromFilesInMemory",
      [](Given& given, const char* const* paths, char* const* buffers, const size_t* lengths, size_t count) {
        const auto names = pointers_of(paths, count, "names");
        const auto contents = pointers_of(buffers, count, "files");
        const auto sizes = array_of(lengths, count, "lengths");
        for (size_t i = 0; i < count; ++i) {
          if (!given.options.external_data.files
                   .emplace(names[i], std::as_bytes(std::span(contents[i], sizes[i])))
                   .second)
            refuse("The file '" + std::string(names[i]) + "' has already been added.");
        }
      });
}

}  // namespace

void add_option_functions(Table& table) {
  table.add("CreateSessionOptions", [](Given*& out) { out = new Given; });
  table.add("CloneSessionOptions", [](const Given& given, Given*& out) { out = new Given(given); });
  table.add_release<Given>("ReleaseSessionOptions");
  add_plain_settings(table);
  add_idle_settings(table);
  add_config_entries(table);
  add_initializers(table);
}

}  // namespace sardonyx::c_api
