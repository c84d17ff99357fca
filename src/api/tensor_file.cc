#include "sardonyx/tensor_file.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "onnx/storage.h"
#include "onnx/tensor_file.h"

namespace sardonyx {

Tensor load_tensor(const std::string& path, std::string* name) {
  File file(path);
  const std::string folder = std::filesystem::absolute(path).parent_path();
  try {
    NamedTensor named = decode_tensor(std::as_bytes(std::span<const char>(file.map())), folder);
    if (name) *name = std::move(named.name);
    return std::move(named.tensor);
  } catch (const Error& error) {
    fail(error.code(), "In '{}': {}", path, error.what());
  }
}

void save_tensor(const std::string& path, const Tensor& tensor, std::string_view name) {
  const std::string encoded = encode_tensor(tensor, name);
  std::ofstream file(path, std::ios::binary);
  file.write(encoded.data(), std::ssize(encoded));
  file.close();
  if (!file) fail(ErrorCode::kFail, "Cannot write '{}': {}", path, std::generic_category().message(errno));
}

}  // namespace sardonyx
