// A program of ONNX Runtime's own C++ header. It prints what a library does, so that two can be compared.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <functional>
#include <sstream>
#include <string>
#include <vector>

using Lengths = std::vector<int64_t>;

/// Prints the label, and the text that `action` gives or the code of its error.
void observe(const std::string& label, const std::function<std::string()>& action);

template <class... Parts>
std::string words(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts << ' '), ...);
  return text.str();
}

template <class Items>
std::string listed(const Items& items) {
  std::string text = "[ ";
  for (const auto& item : items) text += words(item);
  return text + "]";
}

/// "ok", or else it throws.
std::string checked(OrtStatus* status);
std::string describe(const Ort::ConstTypeInfo& type);
std::string describe(const Ort::ConstMemoryInfo& memory);
std::string describe(const Ort::Value& value);

OrtAllocator* allocator();
const Ort::MemoryInfo& host();
Ort::Value strings(const std::vector<const char*>& texts);

template <class T>
Ort::Value tensor(const Lengths& shape, const std::vector<T>& elements) {
  Ort::Value value = Ort::Value::CreateTensor<T>(allocator(), shape.data(), shape.size());
  std::copy(elements.begin(), elements.end(), value.GetTensorMutableData<T>());
  return value;
}

/// The models are in the working folder.
Ort::Session load(const std::string& name, const Ort::SessionOptions& options = {});
Ort::Env& environment();
extern Ort::Env* the_environment;

void observe_values();
void observe_sessions();
void observe_runs();
void observe_operators();
void observe_tools();
/// What ONNX Runtime's CPU build cannot do, or does not survive.
void observe_beyond();
void observe_tools_beyond();
