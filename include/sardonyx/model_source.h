#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>

#include "sardonyx/tensor.h"

// Where a model comes from.
namespace sardonyx {

/// A path, or the bytes of a file.
using ModelSource = std::variant<std::string, std::span<const std::byte>>;

/// Where to find the tensors that a model keeps outside its own file. Each is looked for in `tensors`, then
/// in `files`, and then on disk. Loading copies what it reads.
struct ExternalDataSource {
  /// For a model given as bytes. One given as a path always uses its own folder.
  std::string folder;
  /// The contents of whole files, by the relative paths that the model uses for them.
  std::map<std::string, std::span<const std::byte>> files;
  /// By name. Each must have the type and shape of an external tensor of that name.
  std::map<std::string, Tensor> tensors;
};

/// Calls its argument with a session's model as it was on loading, or throws if that is gone.
using ModelLender = std::function<void(const std::function<void(const ModelSource&)>&)>;

}  // namespace sardonyx
