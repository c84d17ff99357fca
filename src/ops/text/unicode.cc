#include "ops/text/unicode.h"

#include <algorithm>

#include "base/error.h"

namespace sardonyx {
namespace {

static_assert(sizeof(wchar_t) == 4, "a wide character must hold any code point");
using Codec = std::codecvt<wchar_t, char, std::mbstate_t>;

const Codec& codec() {
  static const std::locale locale = utf8_locale();
  return std::use_facet<Codec>(locale);
}

}  // namespace

std::locale utf8_locale(const std::string& name) {
  try {
    return {std::locale::classic(), name, std::locale::ctype};
  } catch (const std::runtime_error&) {
    fail("the locale '{}' is not installed on this system", name);
  }
}

std::wstring decode_utf8(std::string_view text) {
  std::wstring wide(text.size(), 0);
  std::mbstate_t state{};
  const char* read = text.data();
  wchar_t* written = wide.data();
  const auto result =
      codec().in(state, read, text.data() + text.size(), read, written, written + wide.size(), written);
  require(result == Codec::ok && std::mbsinit(&state) != 0, "a string is not valid UTF-8");
  wide.resize(written - wide.data());
  return wide;
}

std::string encode_utf8(std::wstring_view text) {
  std::string narrow(text.size() * codec().max_length(), 0);
  std::mbstate_t state{};
  const wchar_t* read = text.data();
  char* written = narrow.data();
  codec().out(state, read, text.data() + text.size(), read, written, written + narrow.size(), written);
  narrow.resize(written - narrow.data());
  return narrow;
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return is_ascii(byte); });
}

}  // namespace sardonyx
