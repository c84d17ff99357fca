#include "ops/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sardonyx {
namespace {

constexpr char32_t kFirstBeyondAscii = 0x80;
constexpr char32_t kSharpS = U'\u00DF';
constexpr char32_t kCapitalDottedI = U'\u0130';
constexpr char32_t kSmallDotlessI = U'\u0131';

char32_t small_letter(char32_t letter, Alphabet alphabet) {
  if (alphabet == Alphabet::kTurkic && letter == U'I') return kSmallDotlessI;
  if (letter < kFirstBeyondAscii) return letter >= U'A' && letter <= U'Z' ? letter - U'A' + U'a' : letter;
  if (alphabet == Alphabet::kAscii) return letter;
  return utf8proc_tolower(static_cast<utf8proc_int32_t>(letter));
}

char32_t capital_letter(char32_t letter, Alphabet alphabet) {
  if (alphabet == Alphabet::kTurkic && letter == U'i') return kCapitalDottedI;
  if (letter < kFirstBeyondAscii) return letter >= U'a' && letter <= U'z' ? letter - U'a' + U'A' : letter;
  // utf8proc gives the sharp s a capital, which neither Unicode's simple mapping nor ONNX Runtime does.
  if (alphabet == Alphabet::kAscii || letter == kSharpS) return letter;
  return utf8proc_toupper(static_cast<utf8proc_int32_t>(letter));
}

template <char32_t (*kChange)(char32_t, Alphabet)>
std::string change_letters(std::string_view text, Alphabet alphabet) {
  if (alphabet != Alphabet::kTurkic && is_ascii(text)) {
    std::string changed(text);
    for (char& letter : changed) letter = static_cast<char>(kChange(letter & 0x7F, Alphabet::kAscii));
    return changed;
  }
  std::u32string letters = decode_utf8(text);
  for (char32_t& letter : letters) letter = kChange(letter, alphabet);
  return encode_utf8(letters);
}

}  // namespace

std::u32string decode_utf8(std::string_view text) {
  std::u32string letters;
  letters.reserve(text.size());
  while (!text.empty()) {
    utf8proc_int32_t letter = 0;
    const utf8proc_ssize_t length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &letter);
    require(length > 0, "a string is not valid UTF-8");
    letters.push_back(letter);
    text.remove_prefix(length);
  }
  return letters;
}

std::string encode_utf8(std::u32string_view text) {
  std::string encoded;
  encoded.reserve(text.size());
  for (const char32_t letter : text) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(letter), bytes.data());
    encoded.append(reinterpret_cast<const char*>(bytes.data()), length);
  }
  return encoded;
}

Alphabet alphabet_of_locale(std::string_view name) {
  if (name == "C" || name == "POSIX") return Alphabet::kAscii;
  const std::string_view language = name.substr(0, name.find_first_of("_-.@"));
  const bool is_turkic = language == "tr" || language == "az" || language == "crh" || language == "ku";
  return is_turkic ? Alphabet::kTurkic : Alphabet::kUnicode;
}

std::string lower_case(std::string_view text, Alphabet alphabet) {
  return change_letters<small_letter>(text, alphabet);
}

std::string upper_case(std::string_view text, Alphabet alphabet) {
  return change_letters<capital_letter>(text, alphabet);
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return is_ascii(byte); });
}

}  // namespace sardonyx
