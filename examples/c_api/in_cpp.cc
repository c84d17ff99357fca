// Runs a model with one float input on the numbers of the command line, through ONNX Runtime's C++ header.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: in_cpp MODEL.onnx NUMBER...\n";
    return 2;
  }
  try {
    std::cout << Ort::GetBuildInfoString() << '\n';
    const Ort::Env env(ORT_LOGGING_LEVEL_WARNING, "example");
    Ort::Session session(env, argv[1], Ort::SessionOptions());

    std::vector<float> numbers;
    for (int i = 2; i < argc; ++i) numbers.push_back(std::strtof(argv[i], nullptr));
    std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
    std::replace(shape.begin(), shape.end(), -1, 1);
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto input =
        Ort::Value::CreateTensor(memory, numbers.data(), numbers.size(), shape.data(), shape.size());

    const Ort::AllocatorWithDefaultOptions allocator;
    const auto input_name = session.GetInputNameAllocated(0, allocator);
    const auto output_name = session.GetOutputNameAllocated(0, allocator);
    const char* const inputs[]{input_name.get()};
    const char* const outputs[]{output_name.get()};
    const std::vector<Ort::Value> results = session.Run({}, inputs, &input, 1, outputs, 1);

    const auto info = results[0].GetTensorTypeAndShapeInfo();
    if (info.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
      throw Ort::Exception("The output is not float.", ORT_FAIL);
    std::cout << outputs[0] << ':';
    for (size_t i = 0; i < info.GetElementCount(); ++i)
      std::cout << ' ' << results[0].GetTensorData<float>()[i];
    std::cout << '\n';
  } catch (const Ort::Exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
