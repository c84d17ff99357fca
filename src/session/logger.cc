#include "sardonyx/logger.h"

#include <utf8proc.h>

#include <cstdio>

#include "base/text.h"

namespace sardonyx {
namespace {

std::string escape_of(uint32_t code) {
  if (code == '\t') return "\\t";
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code <= 0xFF) return format_text("\\x{:02x}", code);
  return format_text(code <= 0xFFFF ? "\\u{:04x}" : "\\U{:08x}", code);
}

/// Whether a terminal would obey the character, or a log would start a line at it.
bool is_control(utf8proc_int32_t code) {
  // The joiners of Persian and of emoji are ordinary text.
  if (code == 0x200C || code == 0x200D) return false;
  switch (utf8proc_category(code)) {
    case UTF8PROC_CATEGORY_CC:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_CN:
    case UTF8PROC_CATEGORY_CO:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP: return true;
    default: return false;
  }
}

/// With an escape for each such character, and for each byte that is not UTF-8.
std::string as_text(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
    if (length <= 0) {
      shown += escape_of(bytes[0]);
      text.remove_prefix(1);
      continue;
    }
    shown += is_control(code) ? escape_of(code) : std::string(text.substr(0, length));
    text.remove_prefix(length);
  }
  return shown;
}

}  // namespace

std::string to_string(const LogMessage& message) {
  constexpr std::string_view kInitials = "VIWEF";
  return format_text("[{}:sardonyx:{}] {}", kInitials.at(static_cast<size_t>(message.severity)),
                     message.log_id, message.text);
}

void log_to_stderr(const LogMessage& message) { std::fputs((to_string(message) + '\n').c_str(), stderr); }

Logger::Logger(LogSink sink, Severity least, std::string log_id)
    : sink_(std::move(sink)), least_(least), log_id_(std::move(log_id)) {}

void Logger::write(Severity severity, std::string_view line) const {
  write_lines(severity, {std::string(line)});
}

void Logger::write_lines(Severity severity, const std::vector<std::string>& lines) const {
  if (!sink_ || !shows(severity)) return;
  std::vector<std::string> shown;
  shown.reserve(lines.size());
  for (const std::string& line : lines) shown.push_back(as_text(line));
  sink_({.severity = severity, .log_id = as_text(log_id_), .text = join(shown, "\n")});
}

}  // namespace sardonyx
