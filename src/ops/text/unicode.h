#pragma once

#include <string>
#include <string_view>

namespace sardonyx {

/// Code points. Throws unless the text is valid UTF-8.
std::u32string decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view text);

/// Which letters have a case, and how they pair up.
enum class Alphabet {
  kAscii,
  kUnicode,
  /// Unicode, except that i keeps its dot as a capital, and I has none as a small letter.
  kTurkic,
};

/// That of a locale's name, such as "tr_TR.UTF-8". No locale needs to be installed.
Alphabet alphabet_of_locale(std::string_view name);

/// These change one character at a time, and throw unless the text is valid UTF-8.
std::string lower_case(std::string_view text, Alphabet alphabet);
std::string upper_case(std::string_view text, Alphabet alphabet);

inline bool is_ascii(char byte) { return (byte & 0x80) == 0; }
bool is_ascii(std::string_view text);
/// Whether the byte begins a character of UTF-8, rather than continuing one.
inline bool begins_character(char byte) { return (byte & 0xC0) != 0x80; }

}  // namespace sardonyx
