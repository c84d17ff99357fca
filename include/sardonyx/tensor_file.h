#pragma once

#include <string>
#include <string_view>

#include "sardonyx/export.h"
#include "sardonyx/tensor.h"

// Files that hold one ONNX TensorProto, as the input_0.pb and output_0.pb of a model's test data do.
namespace sardonyx {

/// `name`, if given, receives the name stored with the tensor.
SARDONYX_API Tensor load_tensor(const std::string& path, std::string* name = nullptr);
/// An old file stays until the new one is whole.
SARDONYX_API void save_tensor(const std::string& path, const Tensor& tensor, std::string_view name = {});

}  // namespace sardonyx
