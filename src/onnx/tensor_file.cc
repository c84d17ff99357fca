#include "onnx/tensor_file.h"

#include "base/error.h"
#include "onnx/read/message.h"
#include "onnx/read/tensor_reader.h"

namespace sardonyx {

NamedTensor decode_tensor(std::span<const std::byte> bytes, const std::string& external_data_folder) {
  Storage storage = Storage::in_memory(as_chars(bytes), external_data_folder);
  refuse_lfs_pointer(storage.content(), "The tensor");
  if (bytes.empty()) fail(ErrorCode::kInvalidProtobuf, "Cannot read the tensor: it is empty");
  try {
    StoredTensor stored = read_tensor(storage.content(), storage);
    return {std::move(stored.name), std::move(stored.tensor)};
  } catch (const Error& error) {
    fail(error.code(), "Cannot read the ONNX tensor: {}", error.what());
  }
}

}  // namespace sardonyx
