#pragma once

#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "base/error.h"

namespace sardonyx {

/// Builds an encoded protobuf message.
class MessageWriter {
 public:
  void integer(uint32_t field, int64_t value) { protozero::pbf_writer(encoded_).add_int64(field, value); }
  void real(uint32_t field, float value) { protozero::pbf_writer(encoded_).add_float(field, value); }

  /// A string, or a nested message.
  void bytes(uint32_t field, std::string_view value) {
    constexpr size_t kLargestMessage = (size_t{1} << 31) - 16;
    if (encoded_.size() + value.size() > kLargestMessage) {
      fail(
          ErrorCode::kNotImplemented,
          "it takes over 2 GiB, which one ONNX file cannot hold, and writing external data is not supported");
    }
    protozero::pbf_writer(encoded_).add_bytes(field, value.data(), value.size());
  }
  void bytes_if_any(uint32_t field, std::string_view value) {
    if (!value.empty()) bytes(field, value);
  }

  /// Whole fields that are encoded already.
  void append(std::string_view fields) { encoded_ += fields; }

  std::string take() { return std::move(encoded_); }

 private:
  std::string encoded_;
};

}  // namespace sardonyx
