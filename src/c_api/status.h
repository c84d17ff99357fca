#pragma once

#include <string>

#include "sardonyx/error.h"

/// Callers see this and the other Ort types only through pointers, so their contents are ours to choose.
struct OrtStatus {
  int code;
  std::string message;
};

namespace sardonyx::c_api {

/// Never null, which would mean success, even if there is no memory left.
OrtStatus* make_status(ErrorCode code, const char* message) noexcept;
/// For the exception that is being handled.
OrtStatus* current_status() noexcept;
void release_status(OrtStatus* status);

/// Throws kInvalidArgument.
[[noreturn]] void refuse(const std::string& message);

}  // namespace sardonyx::c_api
