#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <variant>

namespace sardonyx {

struct Model;

/// A path, or the bytes of a file.
using ModelSource = std::variant<std::string, std::span<const std::byte>>;

/// Calls its argument with a session's model as it was on loading, or throws if that is gone.
using ModelLender = std::function<void(const std::function<void(const ModelSource&)>&)>;

Model read_model(const ModelSource& source);

}  // namespace sardonyx
