#pragma once

#include <stdexcept>
#include <string>

#include "sardonyx/export.h"

namespace sardonyx {

/// The numbers are ONNX Runtime's, so that callers who test for them keep working.
enum class ErrorCode {
  kFail = 1,
  kInvalidArgument = 2,
  kNoSuchFile = 3,
  kRuntime = 6,
  kInvalidProtobuf = 7,
  kNotImplemented = 9,
  kInvalidGraph = 10,
  kProviderFailed = 11,
};

/// What every Sardonyx function throws, apart from std::bad_alloc.
class SARDONYX_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace sardonyx
