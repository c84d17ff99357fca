#pragma once

#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "sardonyx/dtype.h"

namespace sardonyx {

/// "[1, 3, 224, 224]"
std::string to_string(std::span<const int64_t> values);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

namespace detail {

// Out of line, so that only one file compiles the formatting library.
std::string vformat(std::string_view pattern, fmt::format_args args);

template <class T>
auto printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string_view(value);
  } else {
    return to_string(value);
  }
}

template <class... Args>
std::string format_printable(std::string_view pattern, const Args&... args) {
  return detail::vformat(pattern, fmt::make_format_args(args...));
}

}  // namespace detail

/// Fills "{}" with numbers, strings, and anything that has a to_string: types, shapes, dimensions.
template <class... Args>
std::string format_text(std::string_view pattern, const Args&... args) {
  return detail::format_printable(pattern, detail::printable(args)...);
}

}  // namespace sardonyx
