#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/export.h"

namespace sardonyx {

/// The numbers are ONNX Runtime's.
enum class Severity : uint8_t { kVerbose, kInfo, kWarning, kError, kFatal };

/// Names come from files, so each character that a terminal would obey has been replaced by an escape. The
/// only line breaks in `text` are the library's own.
struct LogMessage {
  Severity severity = Severity::kInfo;
  std::string log_id;
  std::string text;
};

/// "[W:sardonyx:log_id] text"
SARDONYX_API std::string to_string(const LogMessage& message);

/// Receives the log. Several threads may call it at once.
using LogSink = std::function<void(const LogMessage&)>;

/// A LogSink.
SARDONYX_API void log_to_stderr(const LogMessage& message);

/// Passes the messages of a least severity to a sink.
class SARDONYX_API Logger {
 public:
  /// Drops every message.
  Logger() = default;
  Logger(LogSink sink, Severity least, std::string log_id);

  /// Whether messages of this severity are wanted. It does not depend on there being a sink.
  bool shows(Severity severity) const { return severity >= least_; }
  void write(Severity severity, std::string_view line) const;
  /// One message of several lines.
  void write_lines(Severity severity, const std::vector<std::string>& lines) const;

 private:
  LogSink sink_;
  Severity least_ = Severity::kWarning;
  std::string log_id_;
};

}  // namespace sardonyx
