#define FMT_HEADER_ONLY
#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace sardonyx {

std::string to_string(std::span<const int64_t> values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string detail::vformat(std::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

}  // namespace sardonyx
