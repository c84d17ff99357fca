#include "onnx/tensor_file.h"

#include <protozero/pbf_writer.hpp>

#include "onnx/fields.h"
#include "onnx/message.h"
#include "onnx/packing.h"
#include "onnx/tensor_reader.h"

namespace sardonyx {

NamedTensor decode_tensor(std::span<const std::byte> bytes, const std::string& external_data_folder) {
  Storage storage = Storage::in_memory(as_chars(bytes), external_data_folder);
  refuse_lfs_pointer(storage.content(), "The tensor");
  if (bytes.empty()) fail(ErrorCode::kInvalidProtobuf, "Cannot read the tensor: it is empty");
  try {
    StoredTensor stored = read_tensor(storage.content(), storage);
    return {std::string(stored.name), std::move(stored.tensor)};
  } catch (const Error& error) {
    fail(error.code(), "Cannot read the ONNX tensor: {}", error.what());
  }
}

std::string encode_tensor(const Tensor& tensor, std::string_view name) {
  namespace field = fields::tensor;
  constexpr size_t kLargestField = (size_t{1} << 31) - 1;
  if (tensor.dtype() == DType::kUndefined) fail(ErrorCode::kInvalidArgument, "there is no tensor to encode");
  if (packed_size(tensor.dtype(), tensor.size()) > kLargestField) {
    fail(ErrorCode::kInvalidArgument, "{}{} is too large for a protobuf message, which holds under 2 GiB",
         tensor.dtype(), tensor.shape());
  }
  std::string encoded;
  protozero::pbf_writer writer(encoded);
  for (const int64_t length : tensor.shape()) writer.add_int64(field::kDims, length);
  writer.add_int32(field::kDataType, static_cast<int32_t>(tensor.dtype()));
  if (!name.empty()) writer.add_string(field::kName, name.data(), name.size());
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.values<std::string>()) writer.add_bytes(field::kStringData, text);
  } else if (bit_width(tensor.dtype()) < 8) {
    writer.add_bytes(field::kRawData, packed(tensor));
  } else {
    writer.add_bytes(field::kRawData, reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  }
  return encoded;
}

}  // namespace sardonyx
