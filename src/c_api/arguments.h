#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "c_api/status.h"

// Turns a lambda into a C function. Where the lambda takes a reference, the C function takes a pointer that
// must not be null, and where it takes a Text, a C string that must not be null. An enumeration is an int,
// since a caller can pass any number.
namespace sardonyx::c_api {

using Text = const std::string&;

[[noreturn]] void refuse_null(const char* function, size_t position);

template <class T>
struct Argument {
  using InC = T;
  static T from(T given, const char* /*function*/, size_t /*position*/) { return given; }
};

template <class T>
struct Argument<T&> {
  using InC = T*;
  static T& from(T* given, const char* function, size_t position) {
    if (!given) refuse_null(function, position);
    return *given;
  }
};

template <>
struct Argument<Text> {
  using InC = const char*;
  static std::string from(const char* given, const char* function, size_t position) {
    if (!given) refuse_null(function, position);
    return given;
  }
};

template <class Body, class Call = decltype(&Body::operator())>
struct CFunction;

template <class Body, class Result, class... Parameters>
struct CFunction<Body, Result (Body::*)(Parameters...) const> {
  static inline const char* name = nullptr;

  static OrtStatus* with_status(typename Argument<Parameters>::InC... given) {
    static_assert(std::is_void_v<Result>);
    try {
      call(std::index_sequence_for<Parameters...>{}, given...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }

  /// It has no way to report a failure, so it then gives zero or null.
  static Result plain(typename Argument<Parameters>::InC... given) {
    try {
      return call(std::index_sequence_for<Parameters...>{}, given...);
    } catch (...) {
      return Result();
    }
  }

 private:
  template <size_t... kPositions>
  static Result call(std::index_sequence<kPositions...> /*positions*/,
                     typename Argument<Parameters>::InC... given) {
    return Body{}(Argument<Parameters>::from(given, name, kPositions)...);
  }
};

/// A caller's array, which may be null only if it is empty.
template <class T>
std::span<T> array_of(T* first, size_t count, const char* what) {
  if (!first && count > 0) refuse(std::string("The array of ") + what + " is null.");
  return {first, count};
}

/// The same for an array of pointers, none of which may be null.
template <class T>
std::span<T* const> pointers_of(T* const* first, size_t count, const char* what) {
  for (const T* each : array_of(first, count, what)) {
    if (!each) refuse(std::string("One of the ") + what + " is null.");
  }
  return {first, count};
}

/// Sets `size` to the number of items, and copies them if there is a buffer, which `size` measured before.
template <class T>
void fill_buffer(std::span<const T> items, T* buffer, size_t& size) {
  const size_t room = std::exchange(size, items.size());
  if (!buffer) return;
  if (room < size) refuse("The buffer needs room for " + std::to_string(size) + " items.");
  std::copy(items.begin(), items.end(), buffer);
}

/// The same for a C string, with its final zero.
inline void fill_text(const std::string& text, char* buffer, size_t& size) {
  fill_buffer<char>({text.c_str(), text.size() + 1}, buffer, size);
}

}  // namespace sardonyx::c_api
