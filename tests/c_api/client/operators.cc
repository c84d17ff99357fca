// Custom operators. This file is also built as a library of them.
#include <array>

#include "client.h"

namespace {

/// Multiplies by an attribute, for one element type. It uses the older functions, which fail by throwing.
template <class T>
struct ScaleKernel {
  ScaleKernel(const OrtApi& /*api*/, const OrtKernelInfo* info)
      : factor(Ort::ConstKernelInfo(info).GetAttribute<int64_t>("factor")) {}

  void Compute(OrtKernelContext* given) const {
    if (factor == 0) throw Ort::Exception("the factor is zero", ORT_RUNTIME_EXCEPTION);
    const Ort::KernelContext context(given);
    const auto info = context.GetInput(0).GetTensorTypeAndShapeInfo();
    struct Job {
      const T* from;
      T* to;
      int64_t factor;
    } job{context.GetInput(0).GetTensorData<T>(),
          context.GetOutput(0, info.GetShape()).GetTensorMutableData<T>(), factor};
    const auto scale = [](void* state, size_t i) {
      const Job& each = *static_cast<Job*>(state);
      each.to[i] = each.from[i] * each.factor;
    };
    context.ParallelFor(scale, info.GetElementCount(), 3, &job);
  }

  int64_t factor;
};

template <class T>
struct Scale : Ort::CustomOpBase<Scale<T>, ScaleKernel<T>> {
  void* CreateKernel(const OrtApi& api, const OrtKernelInfo* info) const {
    return new ScaleKernel<T>(api, info);
  }
  // The name of a standard operator, which the passes must not take it for.
  const char* GetName() const { return "Relu"; }
  size_t GetInputTypeCount() const { return 1; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return Ort::TypeToTensorType<T>::type; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return Ort::TypeToTensorType<T>::type; }
};

/// Gives, as a string, all that it can learn about its node and its inputs.
struct ReportKernel {
  explicit ReportKernel(const Ort::ConstKernelInfo& info) {
    int is_constant = 0, is_fed_constant = 0;
    const Ort::ConstValue constant = info.GetTensorConstantInput(2, &is_constant);
    info.GetTensorConstantInput(0, &is_fed_constant);
    const Ort::KernelInfo copy = info.Copy();
    text = words(copy.GetNodeName(), info.GetInputCount(), info.GetOutputCount(), info.GetInputName(0),
                 info.GetOutputName(0), describe(info.GetInputTypeInfo(0).GetConst()), is_constant,
                 is_fed_constant, *constant.GetTensorData<float>(), info.GetAttribute<float>("f"),
                 info.GetAttribute<std::string>("s"), listed(info.GetAttributes<int64_t>("ints")),
                 listed(info.GetAttributes<float>("floats")),
                 describe(info.GetTensorAttribute("t", allocator())));
    float number = 0;
    for (const char* name : {"absent", "s"})
      text +=
          words(Ort::Status(Ort::GetApi().KernelInfoGetAttribute_float(info, name, &number)).GetErrorCode());
  }

  OrtStatusPtr ComputeV2(OrtKernelContext* given) const {
    const Ort::KernelContext context(given);
    if (*context.GetInput(0).GetTensorData<float>() < 0)
      return Ort::Status("negative", ORT_INVALID_ARGUMENT).release();
    const std::string all =
        text + words(context.GetInputCount(), context.GetOutputCount(), !context.GetInput(1),
                     describe(context.GetInput(3).GetTensorMemoryInfo()));
    context.GetOutput(0, {1}).FillStringTensorElement(all.c_str(), 0);
    return nullptr;
  }

  std::string text;
};

struct Report : Ort::CustomOpBase<Report, ReportKernel, true> {
  OrtStatusPtr CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** kernel) const {
    *kernel = new ReportKernel(Ort::ConstKernelInfo(info));
    return nullptr;
  }
  const char* GetName() const { return "Report"; }
  size_t GetInputTypeCount() const { return 3; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING; }
  OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t index) const {
    return std::array{INPUT_OUTPUT_REQUIRED, INPUT_OUTPUT_OPTIONAL, INPUT_OUTPUT_VARIADIC}.at(index);
  }
};

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  if (base) Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const Scale<float> floats;
  static const Scale<int64_t> integers;
  static const Report report;
  static const Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain made("org.example");
    for (const OrtCustomOp* op : std::array<const OrtCustomOp*, 3>{&floats, &integers, &report}) made.Add(op);
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}

void observe_operators() {
  const auto run = [](const char* label, const char* model, const Ort::Value& x,
                      const char* library = nullptr) {
    observe(label, [&] {
      Ort::SessionOptions options;
      options.SetIntraOpNumThreads(2);
      library ? void(options.RegisterCustomOpsLibrary(library))
              : Ort::ThrowOnError(RegisterCustomOps(options, nullptr));
      const char *input = "x", *output = "y";
      return describe(load(model, options).Run({}, &input, &x, 1, &output, 1)[0]);
    });
  };
  const Ort::Value floats = tensor<float>({7}, {1, -2, 3, 4, 5, 6, 7});
  run("run a custom operator", "custom", floats);
  run("run it for another type", "custom_integers", tensor<int64_t>({2}, {1, -2}));
  run("run it on nothing", "custom", tensor<float>({0}, {}));
  run("run it from a library", "custom", floats, "./operators.so");
  run("run one that reports", "custom_report", floats);
  run("one that gives a status", "custom_report", tensor<float>({7}, {-1, 0, 0, 0, 0, 0, 0}));
  run("one that throws", "custom_zero", floats);
  run("one with too many inputs", "custom_twice", floats);
  run("no such library", "custom", floats, "./absent.so");
  run("no library of operators", "custom", floats, "libm.so.6");
  observe("operators of another session", [] { return words(load("custom").GetInputCount()); });
}
