// Custom operators that use the runtime's help: shape rules, built-in operators, the log and scratch memory.
#include <array>

#include "client.h"

namespace {

/// A function that came after the header's release.
template <class... Arguments>
OrtStatus* call_slot(size_t slot, Arguments... arguments) {
  using Function = OrtStatus* (*)(Arguments...);
  return reinterpret_cast<const Function*>(&Ort::GetApi())[slot](arguments...);
}

int code_of(OrtStatus* status) { return status ? Ort::Status(status).GetErrorCode() : 0; }

template <class Operator, class Kernel, int kInputs, ONNXTensorElementDataType kOutput>
struct OfFloats : Ort::CustomOpBase<Operator, Kernel> {
  void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* info) const {
    return new Kernel(Ort::ConstKernelInfo(info));
  }
  size_t GetInputTypeCount() const { return kInputs; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return kOutput; }
};

/// Transposes a matrix, and scales its negative elements, with two built-in operators.
struct FlipKernel {
  explicit FlipKernel(const Ort::ConstKernelInfo& info) {
    const char* constraint = "T";
    const auto type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    const Lengths order{1, 0};
    const float slope = 0.5;
    const Ort::OpAttr perm("perm", order.data(), 2, ORT_OP_ATTR_INTS),
        alpha("alpha", &slope, 1, ORT_OP_ATTR_FLOAT);
    transpose = Ort::Op::Create(info, "Transpose", "", 21, &constraint, &type, 1, &perm, 1, 1, 1);
    leaky = Ort::Op::Create(info, "LeakyRelu", "", 16, &constraint, &type, 1, &alpha, 1, 1, 1);
  }

  void Compute(OrtKernelContext* given) {
    const Ort::KernelContext context(given);
    const OrtValue* x = context.GetInput(0);
    const Lengths shape = context.GetInput(0).GetTensorTypeAndShapeInfo().GetShape();
    const Ort::Value between = tensor<float>({shape[1], shape[0]}, {});
    OrtValue *flipped = between, *y = context.GetOutput(0, {shape[1], shape[0]});
    transpose.Invoke(given, &x, 1, &flipped, 1);
    leaky.Invoke(given, &flipped, 1, &y, 1);
  }

  Ort::Op transpose{nullptr}, leaky{nullptr};
};

struct Flip : OfFloats<Flip, FlipKernel, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT> {
  const char* GetName() const { return "Flip"; }
  static OrtStatusPtr InferOutputShape(Ort::ShapeInferContext& context) {
    const auto& shape = context.GetInputShape(0);
    return context.SetOutputShape(0, {shape[1], shape[0]}).release();
  }
};

std::string seen_by_rule;

/// Gives, as a string, what the runtime's functions answer.
struct ProbeKernel {
  explicit ProbeKernel(const Ort::ConstKernelInfo& info) {
    constexpr size_t kGetStrings = 417;
    char** texts = nullptr;
    size_t count = 0;
    checked(call_slot(kGetStrings, static_cast<const OrtKernelInfo*>(info), "texts", allocator(), &texts,
                      &count));
    for (size_t i = 0; i < count; ++i) {
      text += words(texts[i]);
      allocator()->Free(allocator(), texts[i]);
    }
    allocator()->Free(allocator(), texts);
    OrtAllocator* own = nullptr;
    checked(Ort::GetApi().KernelInfoGetAllocator(info, OrtMemTypeDefault, &own));
    const Ort::Allocator released(own);
    const auto entries = info.GetConfigEntries();
    text +=
        words(info.GetOperatorDomain(), info.GetOperatorType(), info.GetOperatorSinceVersion(),
              entries.GetValue("session.set_denormal_as_zero"), info.GetLogger().GetLoggingSeverityLevel());
    checked(
        info.GetLogger().LogMessage(ORT_LOGGING_LEVEL_ERROR, "file", 1, "function", "probe: made").release());
  }

  void Compute(OrtKernelContext* given) const {
    constexpr size_t kGetSyncStream = 423, kGetPreallocatedOutput = 425;
    const Ort::KernelContext context(given);
    for (const auto level : {ORT_LOGGING_LEVEL_WARNING, ORT_LOGGING_LEVEL_ERROR})
      checked(Ort::GetApi().Logger_LogMessage(logger_of(given), level, "probe: run", "file", 1, "function"));
    Ort::Allocator own(context.GetAllocator(*static_cast<const OrtMemoryInfo*>(host())));
    void *scratch = nullptr, *stream = &scratch, *lent = &scratch;
    checked(Ort::GetApi().KernelContext_GetScratchBuffer(given, host(), 1000, &scratch));
    std::fill_n(static_cast<char*>(scratch), 1000, 1);
    own.Free(scratch);
    checked(call_slot(kGetSyncStream, given, &stream));
    checked(call_slot(kGetPreallocatedOutput, given, size_t{0}, &lent));
    const std::string all = seen_by_rule + text +
                            words(!stream, !lent, !context.GetGPUComputeStream(),
                                  code_of(Ort::GetApi().KernelContext_GetResource(given, 1, 0, &stream)),
                                  code_of(call_slot(kGetPreallocatedOutput, given, size_t{1}, &lent)));
    context.GetOutput(0, {1}).FillStringTensorElement(all.c_str(), 0);
  }

  static const OrtLogger* logger_of(OrtKernelContext* context) {
    const OrtLogger* logger = nullptr;
    checked(Ort::GetApi().KernelContext_GetLogger(context, &logger));
    return logger;
  }

  std::string text;
};

struct Probe : OfFloats<Probe, ProbeKernel, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING> {
  const char* GetName() const { return "Probe"; }
  static OrtStatusPtr InferOutputShape(Ort::ShapeInferContext& context) {
    const auto& shape = context.GetInputShape(0);
    seen_by_rule =
        words(context.GetInputCount(), shape[0].AsSym(), shape[1].AsInt(), context.GetAttrInt("i"),
              context.GetAttrFloat("f"), context.GetAttrString("s"), listed(context.GetAttrInts("ints")),
              listed(context.GetAttrFloats("floats")), listed(context.GetAttrStrings("texts")));
    return context.SetOutputShape(0, {int64_t{1}}, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING).release();
  }
};

std::string run_with_tools(const char* model, const Ort::Value& x, Ort::SessionOptions options = {}) {
  options.RegisterCustomOpsUsingFunction("RegisterTools");
  const char *input = "x", *output = "y";
  Ort::Session session = load(model, options);
  return describe(session.GetOutputTypeInfo(0).GetConst()) +
         describe(session.Run({}, &input, &x, 1, &output, 1)[0]);
}

void observe_later_functions() {
  observe("kept options", [] {
    constexpr size_t kGetMemPattern = 419, kGetExecutionMode = 420, kReleaseCapturedGraph = 421;
    Ort::SessionOptions options;
    std::string text;
    for (int round = 0; round < 2; ++round) {
      int has_pattern = -1, mode = -1;
      checked(call_slot(kGetMemPattern, static_cast<OrtSessionOptions*>(options), &has_pattern));
      checked(call_slot(kGetExecutionMode, static_cast<OrtSessionOptions*>(options), &mode));
      text += words(has_pattern, mode);
      options.DisableMemPattern().SetExecutionMode(ORT_PARALLEL);
    }
    return text + checked(call_slot(kReleaseCapturedGraph, static_cast<OrtSession*>(load("scale")), 1));
  });
  observe("no experimental function", [] { return words(!call_slot(422, "absent")); });
  observe("cancelled loading", [] {
    Ort::SessionOptions options;
    options.SetLoadCancellationFlag(true);
    return words(load("scale", options).GetInputCount());
  });
  observe("environment from options", [] {
    const OrtEnvCreationOptions options{ORT_API_VERSION, ORT_LOGGING_LEVEL_FATAL, "client"};
    return words(static_cast<OrtEnv*>(Ort::Env(&options)) == static_cast<OrtEnv*>(environment()));
  });
  observe("attribute made by hand", [] {
    const Ort::OpAttr mode("mode", "edge", 4, ORT_OP_ATTR_STRING);
    std::string text;
    int64_t number = 0;
    checked(mode.GetValue(text).release());
    return words(mode.GetName(), mode.GetType(), text, mode.GetValue(number).GetErrorCode());
  });
}

}  // namespace

extern "C" OrtStatus* RegisterTools(OrtSessionOptions* options, const OrtApiBase* /*base*/) {
  static const Flip flip;
  static const Probe probe;
  static const Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain made("org.example");
    for (const OrtCustomOp* op : std::array<const OrtCustomOp*, 2>{&flip, &probe}) made.Add(op);
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}

void observe_tools() {
  const Ort::Value matrix = tensor<float>({3, 2}, {1, -2, 3, -4, 5, 6});
  observe("run one that calls others", [&] { return run_with_tools("flip", matrix); });
  observe("run one that probes", [&] {
    std::string log;
    const auto note = [](void* state, OrtLoggingLevel level, const char*, const char*, const char*,
                         const char* text) {
      if (std::string_view(text).substr(0, 6) == "probe:")
        *static_cast<std::string*>(state) += words(level, text);
    };
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_ERROR).AddConfigEntry("session.set_denormal_as_zero", "0");
    checked(Ort::GetApi().SetUserLoggingFunction(options, note, &log));
    const std::string result = run_with_tools("probe", matrix, std::move(options));
    return result + log;
  });
  observe("no such function of operators", [] {
    Ort::SessionOptions().RegisterCustomOpsUsingFunction("Absent");
    return "ok";
  });
  observe_later_functions();
}

void observe_tools_beyond() {
  // The releases of ONNX Runtime that refuse a length of -2 lose the names that their own header passes on.
  observe("named lengths of a shape rule",
          [] { return run_with_tools("flip_free", tensor<float>({1, 2}, {1, -2})); });
  observe("model packages", [] { return words(!call_slot(427)); });
  observe("own threads", [] {
    Ort::SessionOptions options;
    options
        .SetCustomCreateThreadFn(
            [](void*, OrtThreadWorkerFn, void*) -> OrtCustomThreadHandle { return nullptr; })
        .SetCustomJoinThreadFn([](OrtCustomThreadHandle) {})
        .SetIntraOpNumThreads(2);
    return words(load("scale", options).GetInputCount());
  });
}
