#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <variant>

namespace sardonyx {

struct Model;

/// A path, or the bytes of a file.
using ModelSource = std::variant<std::string, std::span<const std::byte>>;

Model read_model(const ModelSource& source);

}  // namespace sardonyx
