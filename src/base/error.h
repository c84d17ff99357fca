#pragma once

#include <string_view>

#include "base/text.h"
#include "sardonyx/error.h"

namespace sardonyx {

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, std::string_view pattern,
                                                 const Args&... args) {
  throw Error(code, format_text(pattern, args...));
}

/// Reports a broken rule. The caller that knows the node adds its name and its inputs' shapes.
template <class... Args>
[[noreturn]] void fail(std::string_view pattern, const Args&... args) {
  fail(ErrorCode::kRuntime, pattern, args...);
}

template <class... Args>
void require(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) [[unlikely]]
    fail(ErrorCode::kRuntime, pattern, args...);
}

}  // namespace sardonyx
