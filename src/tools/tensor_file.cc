#include "sardonyx/tensor_file.h"

#include <filesystem>

#include "base/error.h"
#include "onnx/read/storage.h"
#include "onnx/tensor_file.h"
#include "onnx/write/tensor_writer.h"
#include "sardonyx/tools/staged_file.h"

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

void write_tensor(StagedFile& file, const Tensor& tensor, std::string_view name) {
  ExternalData none;
  const MessageWriter message = encode_tensor(tensor, name, none);
  if (!message.fits_one_file()) {
    fail(ErrorCode::kInvalidArgument, "{}{} is too large for a protobuf message, which holds under 2 GiB",
         tensor.dtype(), tensor.shape());
  }
  message.write_to(file);
}

void save_tensor(const std::string& path, const Tensor& tensor, std::string_view name) {
  StagedFile file(path);
  write_tensor(file, tensor, name);
  file.commit();
}

}  // namespace sardonyx
