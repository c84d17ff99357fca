#include <algorithm>
#include <filesystem>
#include <fstream>

#include "client.h"

namespace {

std::string contents_of(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string interface_of(const Ort::Session& session) {
  std::string text = listed(session.GetInputNames()) + listed(session.GetOutputNames());
  for (size_t i = 0; i < session.GetInputCount(); ++i)
    text += describe(session.GetInputTypeInfo(i).GetConst());
  for (size_t i = 0; i < session.GetOutputCount(); ++i)
    text += describe(session.GetOutputTypeInfo(i).GetConst());
  for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i)
    text += words(session.GetOverridableInitializerNameAllocated(i, allocator()).get(),
                  describe(session.GetOverridableInitializerTypeInfo(i).GetConst()));
  return text;
}

std::string answer_of(Ort::Session session) {
  const char *input = "x", *output = "y";
  const Ort::Value x = tensor<float>({1, 2}, {1, 2});
  return describe(session.Run({}, &input, &x, 1, &output, 1)[0]);
}

/// Runs a model with the options that `choose` sets.
void observe_options(const char* label, const std::function<void(Ort::SessionOptions&)>& choose,
                     const char* model = "scale") {
  observe(label, [&] {
    Ort::SessionOptions options;
    choose(options);
    Ort::Session session = load(model, options.Clone());
    const std::string ports = interface_of(session);
    return ports + answer_of(std::move(session));
  });
}

void observe_loading() {
  for (const char* name : {"scale", "default", "text", "nibbles", "split", "zip", "maybe", "exponents",
                           "missing", "garbage", "unknown"})
    observe(words("load", name), [&] { return interface_of(load(name)); });
  observe("load from bytes", [] {
    const std::string bytes = contents_of("scale.onnx");
    return answer_of({environment(), bytes.data(), bytes.size(), Ort::SessionOptions()});
  });
  observe("load from bad bytes",
          [] { return answer_of({environment(), "\xff\xff", 2, Ort::SessionOptions()}); });
  observe("load without options", [] { return answer_of(load("scale", Ort::SessionOptions(nullptr))); });
  observe("load with a container", [] {
    Ort::PrepackedWeightsContainer container;
    return answer_of({environment(), "scale.onnx", Ort::SessionOptions(), container});
  });
  observe("load from bytes and a folder", [] {
    const std::string bytes = contents_of("outside/model.onnx");
    Ort::SessionOptions options;
    options.AddConfigEntry("session.model_external_initializers_file_folder_path", "outside");
    return answer_of({environment(), bytes.data(), bytes.size(), options});
  });
  observe("name outside", [] { return words(load("scale").GetInputNameAllocated(1, allocator()).get()); });
  observe("type outside", [] { return describe(load("scale").GetOutputTypeInfo(2).GetConst()); });
  observe("metadata", [] {
    const Ort::ModelMetadata about = load("scale").GetModelMetadata();
    std::vector<std::string> keys;
    for (const auto& key : about.GetCustomMetadataMapKeysAllocated(allocator())) keys.push_back(key.get());
    std::sort(keys.begin(), keys.end());
    return words(about.GetProducerNameAllocated(allocator()).get(),
                 about.GetGraphNameAllocated(allocator()).get(), about.GetDomainAllocated(allocator()).get(),
                 about.GetDescriptionAllocated(allocator()).get(),
                 about.GetGraphDescriptionAllocated(allocator()).get(), about.GetVersion(), listed(keys),
                 about.LookupCustomMetadataMapAllocated("rate", allocator()).get(),
                 about.LookupCustomMetadataMapAllocated("other", allocator()) == nullptr,
                 load("text").GetModelMetadata().GetCustomMetadataMapKeysAllocated(allocator()).size());
  });
}

void observe_settings() {
  using Options = Ort::SessionOptions&;
  observe_options("tuning", [](Options options) {
    options.SetIntraOpNumThreads(2).SetInterOpNumThreads(1).SetExecutionMode(ORT_PARALLEL).SetLogId("id");
    options.DisableCpuMemArena().DisableMemPattern().SetDeterministicCompute(true);
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  });
  observe_options("no such level", [](Options options) {
    options.SetGraphOptimizationLevel(static_cast<GraphOptimizationLevel>(7));
  });
  observe_options("global threads", [](Options options) { options.DisablePerSessionThreads(); });
  observe_options("dimension by name",
                  [](Options options) { options.AddFreeDimensionOverrideByName("n", 1); });
  observe_options("dimension by denotation", [](Options options) {
    Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverride(options, "DATA_BATCH", 1));
  });
  observe_options("no such provider", [](Options options) { options.AppendExecutionProvider("Moon"); });
  observe_options("provider by device", [](Options options) {
    options.AppendExecutionProvider_V2(environment(), {environment().GetEpDevices().front()},
                                       Ort::KeyValuePairs());
  });

  float weights[]{10, 100};
  const int64_t length = 2;
  std::vector<Ort::Value> values;
  values.push_back(Ort::Value::CreateTensor(host(), weights, 2, &length, 1));
  observe_options("initializer", [&](Options options) { options.AddInitializer("w", values[0]); });
  observe_options("unused initializer", [&](Options options) { options.AddInitializer("other", values[0]); });
  observe_options("initializer twice", [&](Options options) {
    options.AddInitializer("w", values[0]).AddInitializer("w", values[0]);
  });
  observe_options(
      "external initializer", [&](Options options) { options.AddExternalInitializers({"w"}, values); },
      "outside/model");
  observe_options(
      "external file",
      [&](Options options) {
        options.AddExternalInitializersFromFilesInMemory({"weights"}, {reinterpret_cast<char*>(weights)},
                                                         {sizeof weights});
      },
      "outside/model");

  observe("configuration", [] {
    Ort::SessionOptions options;
    options.AddConfigEntry("key", "old").AddConfigEntry("key", "new");
    return words(options.HasConfigEntry("key"), options.HasConfigEntry("other"),
                 options.GetConfigEntry("key"));
  });
  observe("no such entry", [] { return Ort::SessionOptions().GetConfigEntry("key"); });
  observe("optimised model", [] {
    std::filesystem::remove("saved.onnx");
    Ort::SessionOptions options;
    options.SetOptimizedModelFilePath("saved.onnx");
    load("scale", options);
    return answer_of(load("saved"));
  });
  observe("profile", [] {
    Ort::SessionOptions options;
    options.EnableProfiling("trace");
    Ort::Session session = load("scale", options);
    const bool has_started = session.GetProfilingStartTimeNs() > 0;
    return words(has_started, contents_of(session.EndProfilingAllocated(allocator()).get()).front());
  });
  observe("log of a session", [] {
    int messages = 0;
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_INFO);
    const auto count = [](void* state, OrtLoggingLevel, const char*, const char*, const char*, const char*) {
      ++*static_cast<int*>(state);
    };
    Ort::ThrowOnError(Ort::GetApi().SetUserLoggingFunction(options, count, &messages));
    load("scale", options);
    return words(messages > 0);
  });
}

}  // namespace

void observe_sessions() {
  observe("providers", [] {
    return words(Ort::GetAvailableProviders().back(), environment().GetEpDevices().front().EpName());
  });
  observe("second environment", [] {
    const Ort::Env second;
    return words(static_cast<OrtEnv*>(second) == static_cast<OrtEnv*>(environment()));
  });
  observe_loading();
  observe_settings();
}
