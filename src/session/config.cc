#include "session/config.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace sardonyx {

bool is_session_key(std::string_view key) {
  return key == kDenormalsAsZeroKey || key == kCountersFileKey || key == kSliceMegabytesKey ||
         key == kCacheFolderKey || key == kCacheMegabytesKey;
}

bool is_run_key(std::string_view key) { return key == kArenaShrinkageKey; }

std::string config_value(const Config& config, std::string_view key) {
  const auto found = config.find(key);
  return found == config.end() ? "" : found->second;
}

std::optional<double> parse_megabytes(const std::string& text, std::string_view name) {
  if (text.empty()) return std::nullopt;
  double megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || end != text.data() + text.size() || !(megabytes >= 0))
    fail(ErrorCode::kInvalidArgument, "{} must be a number of megabytes, but is '{}'.", name, text);
  return megabytes * 1e6;
}

std::vector<std::string> idle_entries(const Config& config, bool (*is_known)(std::string_view)) {
  std::vector<std::string> warnings;
  for (const auto& [key, value] : config) {
    if (!is_known(key))
      warnings.push_back(
          format_text("Sardonyx does not support the configuration entry '{}', so it has no effect.", key));
  }
  return warnings;
}

}  // namespace sardonyx
