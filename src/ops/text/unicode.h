#pragma once

#include <locale>
#include <string>
#include <string_view>

namespace sardonyx {

/// A locale for UTF-8 text. Throws if the system does not have it.
std::locale utf8_locale(const std::string& name = "C.UTF-8");

/// Code points. Throws unless the text is valid UTF-8.
std::wstring decode_utf8(std::string_view text);
std::string encode_utf8(std::wstring_view text);

}  // namespace sardonyx
