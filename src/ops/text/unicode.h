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

inline bool is_ascii(char byte) { return (byte & 0x80) == 0; }
bool is_ascii(std::string_view text);
/// Whether the byte begins a character of UTF-8, rather than continuing one.
inline bool begins_character(char byte) { return (byte & 0xC0) != 0x80; }

}  // namespace sardonyx
