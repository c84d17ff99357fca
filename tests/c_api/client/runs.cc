#include <cstring>
#include <future>
#include <thread>

#include "client.h"

namespace {

using Names = std::vector<const char*>;

template <class... Values>
std::string run(const char* model, const Names& inputs, const Names& outputs, Values... given) {
  std::vector<Ort::Value> feeds;
  (feeds.push_back(std::move(given)), ...);
  // The outputs outlive the session.
  const auto results =
      load(model).Run({}, inputs.data(), feeds.data(), feeds.size(), outputs.data(), outputs.size());
  std::string text;
  for (const Ort::Value& result : results) text += describe(result);
  return text;
}

Ort::Value row() { return tensor<float>({1, 2}, {1, 2}); }

Ort::Value nibbles(std::vector<uint8_t>& bytes, int64_t count) {
  return Ort::Value::CreateTensor(host(), bytes.data(), bytes.size(), &count, 1,
                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
}

std::string run_into(const char* model, const Ort::Value& x, Ort::Value& y,
                     const Ort::RunOptions& options = {}) {
  const char *input = "x", *output = "y";
  load(model).Run(options, &input, &x, 1, &output, &y, 1);
  return describe(y);
}

void observe_kinds() {
  observe("run", [] { return run("scale", {"x"}, {"z", "y", "z"}, row()); });
  observe("run of no rows", [] { return run("scale", {"x"}, {"y"}, tensor<float>({0, 2}, {})); });
  observe("default kept", [] { return run("default", {"x"}, {"y"}, row()); });
  observe("default fed", [] { return run("default", {"w", "x"}, {"y"}, tensor<float>({2}, {5, 6}), row()); });
  observe("run on strings", [] { return run("text", {"x"}, {"y"}, strings({"a", "bc"})); });
  observe("run on nibbles", [] {
    std::vector<uint8_t> bytes{0xF1, 0x87, 0x03};
    return run("nibbles", {"x"}, {"y", "wide"}, nibbles(bytes, 5));
  });
  observe("run to exponents", [] { return run("exponents", {"x"}, {"y"}, row()); });
  observe("run to a sequence",
          [] { return run("split", {"x"}, {"y", "none"}, tensor<float>({2, 2}, {1, 2, 3, 4})); });
  observe("run to maps", [] { return run("zip", {"x"}, {"y"}, row()); });
  observe("run on a map", [] {
    return run("vectorize", {"x"}, {"y"}, Ort::Value::CreateMap(strings({"b"}), tensor<float>({1}, {4})));
  });
  observe("run on a sequence", [] {
    std::vector<Ort::Value> items;
    items.push_back(row());
    items.push_back(row());
    return run("join", {"x"}, {"y"}, Ort::Value::CreateSequence(items));
  });
  observe("optional given", [] { return run("maybe", {"x"}, {"has", "y"}, row()); });
  observe("optional omitted", [] { return run("maybe", {}, {"has", "y"}); });
}

void observe_faults() {
  observe("no such input", [] { return run("scale", {"q"}, {"y"}, row()); });
  observe("no such output", [] { return run("scale", {"x"}, {"q"}, row()); });
  observe("no output", [] { return run("scale", {"x"}, {}, row()); });
  observe("null input", [] { return run("scale", {"x"}, {"y"}, Ort::Value(nullptr)); });
  observe("wrong type", [] { return run("scale", {"x"}, {"y"}, tensor<int64_t>({1, 2}, {1, 2})); });
  observe("wrong rank", [] { return run("scale", {"x"}, {"y"}, tensor<float>({2}, {1, 2})); });
  observe("wrong length", [] { return run("scale", {"x"}, {"y"}, tensor<float>({2, 1}, {1, 2})); });
  observe("run options", [] {
    Ort::RunOptions options;
    options.SetRunTag("tag").SetRunLogSeverityLevel(4).SetRunLogVerbosityLevel(2).AddConfigEntry("key",
                                                                                                 "value");
    options.SetTerminate().UnsetTerminate().AddConfigEntry("memory.enable_memory_arena_shrinkage", "");
    Ort::Value y(nullptr);
    return words(options.GetRunTag(), options.GetRunLogSeverityLevel(), options.GetRunLogVerbosityLevel(),
                 options.GetConfigEntry("key"), run_into("scale", row(), y, options));
  });
  observe("terminated", [] {
    Ort::Value y(nullptr);
    return run_into("scale", row(), y, Ort::RunOptions().SetTerminate());
  });
}

void observe_given_outputs() {
  const auto into = [](const char* label, Ort::Value y) {
    observe(label, [&] {
      const void* before = y.GetTensorRawData();
      const std::string result = run_into("scale", row(), y);
      return words(result, y.GetTensorRawData() == before);
    });
  };
  into("given output", tensor<float>({1, 2}, {0, 0}));
  into("given output of another shape", tensor<float>({2, 2}, {0, 0, 0, 0}));
  into("given output of another type", tensor<int64_t>({1, 2}, {0, 0}));
  observe("input as output", [] {
    Ort::Value both = row();
    return run_into("scale", both, both);
  });
  observe("given output of a batch in slices", [] {
    Ort::SessionOptions options;
    options.AddConfigEntry("sardonyx.slice_megabytes", "0");
    const Ort::Value x = tensor<float>({3, 2}, {1, 2, 3, 4, 5, 6});
    Ort::Value y = tensor<float>({3, 2}, {0, 0, 0, 0, 0, 0});
    const char *input = "x", *output = "y";
    load("sums", options).Run({}, &input, &x, 1, &output, &y, 1);
    return describe(y);
  });
  for (const Lengths& shape : {Lengths{}, Lengths{1}, Lengths{1, 1}, Lengths{2}}) {
    observe("scalar into " + listed(shape), [&] {
      Ort::Value y = tensor<float>(shape, {0});
      run_into("total", row(), y);
      return words(*y.GetTensorData<float>());
    });
  }
  observe("given strings", [] {
    Ort::Value y = strings({"", "", "", ""});
    return run_into("text", strings({"a", "bc"}), y);
  });
  observe("given nibbles", [] {
    std::vector<uint8_t> from{0xF1, 0x87}, to(2);
    Ort::Value y = nibbles(to, 4);
    return run_into("nibbles", nibbles(from, 4), y);
  });
  observe("unaligned memory", [] {
    alignas(8) char bytes[17]{};
    const float numbers[]{1, 2};
    std::memcpy(bytes + 1, numbers, 8);
    const Lengths shape{1, 2};
    const auto at = [&](int offset) {
      return Ort::Value::CreateTensor(host(), bytes + offset, 8, shape.data(), 2,
                                      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    };
    Ort::Value y = at(9);
    return run_into("scale", at(1), y);
  });
}

void observe_binding() {
  observe("binding", [] {
    Ort::Session session = load("scale");
    Ort::IoBinding binding(session);
    Ort::Value x = row(), z = tensor<float>({1, 2}, {0, 0});
    binding.BindInput("x", x);
    binding.BindOutput("z", z);
    binding.BindOutput("y", host());
    x.At<float>({0, 0}) = 5;
    binding.SynchronizeInputs();
    session.Run({}, binding);
    binding.SynchronizeOutputs();
    const auto results = binding.GetOutputValues();
    const std::string names = listed(binding.GetOutputNames());
    binding.ClearBoundInputs();
    binding.ClearBoundOutputs();
    return words(names, describe(z), describe(results[1]),
                 results[0].GetTensorRawData() == z.GetTensorRawData(),
                 describe(results[1].GetTensorMemoryInfo()), binding.GetOutputNames().size(),
                 binding.GetOutputValues().size());
  });
  observe("output fetched once", [] {
    Ort::Session session = load("scale");
    Ort::IoBinding binding(session);
    Ort::Value x = row();
    binding.BindInput("x", x);
    binding.BindOutput("y", host());
    session.Run({}, binding);
    const auto fetched = binding.GetOutputValues();
    x.At<float>({0, 0}) = 5;
    session.Run({}, binding);
    const std::string refilled = describe(fetched[0]);
    x.At<float>({0, 0}) = 7;
    binding.BindOutput("y", host());
    session.Run({}, binding);
    return words(refilled, describe(fetched[0]), describe(binding.GetOutputValues()[0]));
  });
  observe("inputs and outputs as objects", [] {
    const Ort::Session session = load("scale");
    const auto inputs = session.GetInputs(), outputs = session.GetOutputs();
    return words(inputs[0].GetName(), outputs[1].GetName(), describe(outputs[1].TypeInfo()));
  });
  observe("hints and statistics", [] {
    const char *key = "ep.dynamic.workload_type", *value = "Efficient";
    load("scale").SetEpDynamicOptions(&key, &value, 1);
    return words(Ort::AllocatorWithDefaultOptions().GetStats().GetKeyValuePairs().size());
  });
  observe("allocator of a session", [] {
    const Ort::Session session = load("scale");
    Ort::Allocator own(session, host());
    const Lengths shape{1, 2};
    Ort::Value y = Ort::Value::CreateTensor<float>(own, shape.data(), 2);
    return words(describe(own.GetInfo()), run_into("scale", row(), y));
  });
}

Ort::Session load_with_threads() {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2);
  return load("scale", options);
}

/// Whether the callback had ended when the session was gone.
std::string release_during_callback(bool by_callback) {
  struct State {
    Ort::Session session;
    bool by_callback;
    std::promise<void> submitted, begun;
    std::atomic<bool> has_ended{false};
  } state{load_with_threads(), by_callback};
  const auto finished = [](void* given, OrtValue**, size_t, OrtStatusPtr) {
    State& state = *static_cast<State*>(given);
    state.submitted.get_future().wait();
    if (state.by_callback) state.session = Ort::Session(nullptr);
    state.begun.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    state.has_ended = true;
  };
  const char *input = "x", *output = "y";
  const Ort::RunOptions settings;
  Ort::Value x = row(), y(nullptr);
  state.session.RunAsync(settings, &input, &x, 1, &output, &y, 1, finished, &state);
  state.submitted.set_value();
  state.begun.get_future().wait();
  state.session = Ort::Session(nullptr);
  const bool had_ended = state.has_ended;
  while (!state.has_ended) std::this_thread::yield();
  return by_callback ? describe(y) : words(had_ended);
}

std::string run_in_background(const Ort::Value& x, const char* input = "x") {
  Ort::Session session = load_with_threads();
  const char* output = "y";
  const Ort::RunOptions settings;
  Ort::Value y(nullptr);
  std::promise<std::string> done;
  const auto finished = [](void* state, OrtValue** /*outputs*/, size_t count, OrtStatusPtr given) {
    const Ort::Status status(given);
    static_cast<std::promise<std::string>*>(state)->set_value(
        words(count, status.IsOK() ? 0 : status.GetErrorCode()));
  };
  session.RunAsync(settings, &input, &x, 1, &output, &y, 1, finished, &done);
  const std::string report = done.get_future().get();
  return report + (y ? describe(y) : "");
}

}  // namespace

void observe_runs() {
  observe_kinds();
  observe_faults();
  observe_given_outputs();
  observe_binding();
  observe("background", [] { return run_in_background(row()); });
  observe("fault in the background", [] { return run_in_background(tensor<float>({2}, {1, 2})); });
  observe("wrong name in the background", [] { return run_in_background(row(), "q"); });
  observe("released during a callback", [] { return release_during_callback(false); });
}

void observe_beyond() {
  observe("released by a callback", [] { return release_during_callback(true); });
  observe("missing input", [] { return run("scale", {}, {"y"}); });
  observe("huge tensor", [] { return describe(tensor<float>({int64_t{1} << 40, int64_t{1} << 40}, {})); });
  observe("compiling", [] {
    const Ort::ModelCompilationOptions options(environment(), Ort::SessionOptions());
    return "ok";
  });
  observe("TensorRT", [] {
    Ort::TensorRTProviderOptions tensorrt;
    tensorrt.Update({{"trt_fp16_enable", "1"}});
    Ort::SessionOptions().AppendExecutionProvider_TensorRT_V2(*tensorrt);
    return "ok";
  });
  observe("binding of another session", [] {
    Ort::Session first = load("scale");
    load("scale").Run({}, Ort::IoBinding(first));
    return "ok";
  });
  observe("GPU", [] {
    Ort::CUDAProviderOptions cuda;
    cuda.Update({{"device_id", "0"}});
    Ort::SessionOptions options;
    options.AppendExecutionProvider_CUDA_V2(*cuda);
    Ort::Session session = load("scale", options);
    const Ort::MemoryInfo gpu("Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
    Ort::Allocator on_gpu(session, gpu);
    const Lengths shape{1, 2};
    Ort::MemoryAllocation block = on_gpu.GetAllocation(8);
    const Ort::Value z = Ort::Value::CreateTensor(gpu, static_cast<float*>(block.get()), 2, shape.data(), 2);
    Ort::IoBinding binding(session);
    binding.BindInput("x", row());
    binding.BindOutput("y", gpu);
    binding.BindOutput("z", z);
    session.Run({}, binding);
    const Ort::Value y = std::move(binding.GetOutputValues()[0]);
    Ort::Value from_y(nullptr), from_z(nullptr);
    return words(cuda.GetCUDAProviderOptionsAsString(), describe(y.GetTensorMemoryInfo()),
                 run_into("scale", y, from_y), run_into("scale", z, from_z));
  });
  observe("GPU by the first options", [] {
    Ort::SessionOptions().AppendExecutionProvider_CUDA(OrtCUDAProviderOptions());
    return "ok";
  });
}
