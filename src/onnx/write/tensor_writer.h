#pragma once

#include <string>
#include <string_view>

#include "onnx/write/message_writer.h"

namespace sardonyx {

/// The file beside a model that takes its larger tensors.
struct ExternalData {
  /// Relative to the model's folder. While it is empty, every tensor stays in the model.
  std::string location;
  MessageWriter content;
};

/// A TensorProto.
MessageWriter encode_tensor(const Tensor& tensor, std::string_view name, ExternalData& external);

/// A StringStringEntryProto.
MessageWriter encode_entry(std::string_view key, std::string_view value);

}  // namespace sardonyx
