#include "onnx/write/tensor_writer.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/fields.h"
#include "onnx/packing.h"

namespace sardonyx {
namespace {

namespace field = fields::tensor;

// Smaller ones hold shapes and axes, which other tools' shape inference reads only from the model itself.
constexpr size_t kSmallestExternal = 1024;
// Lets a reader map a tensor, or use it in place.
constexpr uint64_t kPage = 4096;

Tensor stored_bytes(const Tensor& tensor) {
  if (bit_width(tensor.dtype()) >= 8) return tensor;
  const std::string stream = packed(tensor);
  Tensor bytes(DType::kUInt8, {std::ssize(stream)});
  std::ranges::copy(std::as_bytes(std::span(stream)), bytes.bytes());
  return bytes;
}

void place_outside(const Tensor& bytes, ExternalData& external, MessageWriter& message) {
  external.content.append(std::string((kPage - external.content.size() % kPage) % kPage, '\0'));
  message.message(field::kExternalData, encode_entry("location", external.location));
  message.message(field::kExternalData, encode_entry("offset", std::to_string(external.content.size())));
  message.message(field::kExternalData, encode_entry("length", std::to_string(bytes.byte_size())));
  message.integer(field::kDataLocation, 1);
  external.content.append(bytes);
}

}  // namespace

MessageWriter encode_tensor(const Tensor& tensor, std::string_view name, ExternalData& external) {
  if (tensor.dtype() == DType::kUndefined) fail(ErrorCode::kInvalidArgument, "there is no tensor to encode");
  MessageWriter message;
  for (const int64_t length : tensor.shape()) message.integer(field::kDims, length);
  message.integer(field::kDataType, static_cast<int64_t>(tensor.dtype()));
  message.bytes_if_any(field::kName, name);
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.values<std::string>()) message.bytes(field::kStringData, text);
    return message;
  }
  const Tensor bytes = stored_bytes(tensor);
  if (external.location.empty() || bytes.byte_size() < kSmallestExternal) {
    MessageWriter raw;
    raw.append(bytes);
    message.message(field::kRawData, raw);
  } else {
    place_outside(bytes, external, message);
  }
  return message;
}

MessageWriter encode_entry(std::string_view key, std::string_view value) {
  MessageWriter entry;
  entry.bytes(fields::entry::kKey, key);
  entry.bytes(fields::entry::kValue, value);
  return entry;
}

}  // namespace sardonyx
