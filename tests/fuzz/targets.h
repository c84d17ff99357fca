#pragma once

#include <cstddef>
#include <span>

// Each target gives the bytes of a file to the engine and returns whether it got to the end. A refusal
// (sardonyx::Error or std::bad_alloc) gives false. Any other exception is a finding, and is let through.
namespace sardonyx::fuzz {

using Bytes = std::span<const std::byte>;

/// Reads a tensor or a model, prints and writes the model, and prepares a session.
bool try_load(Bytes bytes);
/// Applies every pass of the optimizer, or lowers the precision, and writes the result.
bool try_optimize(Bytes bytes);
/// Runs twice. The default values of the inputs are their feeds, and the model's version picks the options.
bool try_run(Bytes bytes);

}  // namespace sardonyx::fuzz
