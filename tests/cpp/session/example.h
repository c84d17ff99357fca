#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "sardonyx/sardonyx.h"

// What the tests of the public headers share.
namespace sardonyx {

/// Multiplies X, of shape [3, 2], by 1 to 6.
inline const std::string kExample = SARDONYX_EXAMPLES "/mul_1.onnx";

inline Session load_example(const SessionOptions& options = {}) {
  return Session::from_file(kExample, options);
}

inline Tensor twos() { return Tensor::of<float>({3, 2}, std::vector<float>(6, 2)); }

inline std::vector<float> numbers(const Value& value) {
  const auto values = value.tensor().values<float>();
  return {values.begin(), values.end()};
}

template <class Body>
ErrorCode code_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.code();
  }
  return {};
}

inline std::string content_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Y = X * W, where W has the shape [3, 2] and lies in the file "w.bin" from its byte 4 on.
inline std::string model_with_external_weights() {
  // Each message is shorter than 128 bytes, and so is each number, which keeps every varint to one byte.
  const auto number = [](int field, int value) {
    return std::string{static_cast<char>(field << 3), static_cast<char>(value)};
  };
  const auto part = [](int field, const std::string& content) {
    return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(content.size())} + content;
  };
  const auto external = [&](const char* key, const char* value) {
    return part(13, part(1, key) + part(2, value));
  };
  const auto floats = [&](const char* name) { return part(1, name) + part(2, part(1, number(1, 1))); };
  const std::string node = part(1, "X") + part(1, "W") + part(2, "Y") + part(4, "Mul");
  const std::string weights = number(1, 3) + number(1, 2) + number(2, 1) + part(8, "W") +
                              external("location", "w.bin") + external("offset", "4") + number(14, 1);
  const std::string graph = part(1, node) + part(5, weights) + part(11, floats("X")) + part(12, floats("Y"));
  return number(1, 8) + part(7, graph) + part(8, number(2, 17));
}

/// Keeps what an environment logs. One thread at a time may log.
struct CapturedLog {
  Environment environment(Severity severity = Severity::kWarning) {
    const auto keep = [this](const LogMessage& message) { lines.push_back(to_string(message)); };
    return Environment({.threads = 1, .log_sink = keep, .log_severity = severity, .log_id = "all"});
  }

  std::vector<std::string> lines;
};

class InFolder : public testing::Test {
 protected:
  InFolder() { std::filesystem::create_directory(folder); }
  ~InFolder() override { std::filesystem::remove_all(folder); }

  const std::string folder = testing::TempDir() + "sardonyx-session-" + std::to_string(getpid()) + "/";
};

}  // namespace sardonyx
