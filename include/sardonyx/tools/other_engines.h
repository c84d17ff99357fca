#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "sardonyx/session.h"

// Handing a model and its feeds to another engine, as the Python package does with TensorRT.
namespace sardonyx {

/// The model as the bytes of one ONNX file, with any external data inside. A `precision` of float16 or
/// bfloat16 lowers the model to that type, after inlining its functions; float32 leaves it as it is.
SARDONYX_API std::string convert_model_file(const std::string& path, DType precision);
SARDONYX_API std::string convert_model_bytes(std::span<const std::byte> bytes, DType precision);

/// The feeds of Session::run_by_index as the model would get them. Throws what that throws for bad ones.
SARDONYX_API std::vector<Value> checked_feeds(const Session& session, std::vector<Value> feeds);
/// The tensor itself, or a copy if it has bools on the host that are bytes other than 0 and 1.
SARDONYX_API Tensor with_valid_bools(Tensor tensor);
/// Throws what a run throws when the feeds of these names are missing.
[[noreturn]] SARDONYX_API void refuse_missing_inputs(const std::vector<std::string>& names);

}  // namespace sardonyx
