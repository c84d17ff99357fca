#include "session/read_model.h"

#include "onnx/read/model_reader.h"

namespace sardonyx {

Model read_model(const ModelSource& source, const ExternalDataSource& external, Loans* loans) {
  if (const auto* path = std::get_if<std::string>(&source))
    return read_model_file(*path, nullptr, external, loans);
  return read_model_bytes(std::get<std::span<const std::byte>>(source), external, loans);
}

}  // namespace sardonyx
