#include "session/model_source.h"

#include "onnx/read/model_reader.h"

namespace sardonyx {

Model read_model(const ModelSource& source) {
  if (const auto* path = std::get_if<std::string>(&source)) return read_model_file(*path);
  return read_model_bytes(std::get<std::span<const std::byte>>(source));
}

}  // namespace sardonyx
