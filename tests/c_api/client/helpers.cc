#include "client.h"

#include <algorithm>
#include <iostream>

void observe(const std::string& label, const std::function<std::string()>& action) {
  std::string result;
  try {
    result = action();
  } catch (const Ort::Exception& error) {
    result = words("error", error.GetOrtErrorCode());
    std::cerr << label << ": " << error.what() << '\n';
  }
  std::cout << label << ": " << result << std::endl;
}

std::string checked(OrtStatus* status) {
  Ort::ThrowOnError(status);
  return "ok";
}

std::string describe(const Ort::ConstTypeInfo& type) {
  switch (type.GetONNXType()) {
    case ONNX_TYPE_TENSOR: {
      const auto info = type.GetTensorTypeAndShapeInfo();
      const Lengths shape = info.GetShape();
      // For the others, ONNX Runtime's header promises -1, but its newer releases fail.
      const bool is_fixed = std::count(shape.begin(), shape.end(), -1) == 0;
      return words("tensor", info.GetElementType(), info.HasShape(), listed(shape),
                   listed(info.GetSymbolicDimensions()), is_fixed ? info.GetElementCount() : 0);
    }
    case ONNX_TYPE_SEQUENCE:
      return "sequence of " + describe(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst());
    case ONNX_TYPE_MAP:
      return words("map", type.GetMapTypeInfo().GetMapKeyType(), "to",
                   type.GetMapTypeInfo().GetMapValueType().GetTensorTypeAndShapeInfo().GetElementType());
    case ONNX_TYPE_OPTIONAL:
      return "optional " + describe(type.GetOptionalTypeInfo().GetOptionalElementType().GetConst());
    default: return words("kind", type.GetONNXType());
  }
}

std::string describe(const Ort::ConstMemoryInfo& memory) {
  return words(memory.GetAllocatorName(), memory.GetDeviceType(), memory.GetDeviceId(),
               memory.GetMemoryType(), memory.GetDeviceMemoryType(), memory.GetVendorId());
}

std::string describe(const Ort::Value& value) {
  if (!value.HasValue()) return "nothing";
  std::string text = describe(value.GetTypeInfo().GetConst());
  if (!value.IsTensor()) {
    for (size_t i = 0; i < value.GetCount(); ++i)
      text += "(" + describe(value.GetValue(i, allocator())) + ")";
    return text;
  }
  const auto info = value.GetTensorTypeAndShapeInfo();
  const size_t count = info.GetElementCount();
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    for (size_t i = 0; i < count; ++i) text += "'" + value.GetStringTensorElement(i) + "'";
    return text;
  }
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    return text + listed(std::vector(value.GetTensorData<float>(), value.GetTensorData<float>() + count));
  const auto* bytes = static_cast<const uint8_t*>(value.GetTensorRawData());
  return text + listed(std::vector<int>(bytes, bytes + value.GetTensorSizeInBytes()));
}

OrtAllocator* allocator() { return Ort::AllocatorWithDefaultOptions(); }

const Ort::MemoryInfo& host() {
  static const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return memory;
}

Ort::Value strings(const std::vector<const char*>& texts) {
  const int64_t count = texts.size();
  Ort::Value value = Ort::Value::CreateTensor(allocator(), &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(texts.data(), texts.size());
  return value;
}

Ort::Env* the_environment = nullptr;

Ort::Env& environment() { return *the_environment; }

Ort::Session load(const std::string& name, const Ort::SessionOptions& options) {
  return {environment(), (name + ".onnx").c_str(), options};
}
