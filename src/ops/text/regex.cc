#include "ops/text/regex.h"

#include <re2/re2.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "ops/text/unicode.h"

namespace sardonyx {
namespace {

using re2::RE2;

/// RE2 gives up on a pattern of a million parts, and says so on stderr whatever its options are. Each special
/// character makes at most four.
void check_size(const std::string& source) {
  constexpr int64_t kMostSpecial = 240'000;
  const int64_t special = std::ranges::count_if(source, [](char letter) {
    return std::string_view("(|*+?{[.^$\\").find(letter) != std::string_view::npos;
  });
  require(special <= kMostSpecial, "the pattern has {} special characters, but at most {} are possible",
          special, kMostSpecial);
}

std::unique_ptr<RE2> compile(const std::string& source) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(true);
  return std::make_unique<RE2>(source, options);
}

/// Writes (?<name> as (?P<name>, which is all that RE2 knew until 2023.
std::string with_older_group_names(const std::string& source) {
  // A quotation, an escape, a set, the start of a group, or any other character.
  const auto item =
      compile(R"((?s)\\Q(?:[^\\]|\\+[^\\E])*|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\(\?<[=!]?|.)");
  std::string result;
  re2::StringPiece found;
  size_t done = 0;
  while (item->Match(source, done, source.size(), RE2::ANCHOR_START, &found, 1)) {
    const std::string_view text(found.data(), found.size());
    result += text == "(?<" ? "(?P<" : text;
    done += text.size();
  }
  return result + source.substr(done);
}

/// Whether a valid pattern is one character of a set, perhaps with a "+" after it.
bool is_repetition(const std::string& source) {
  // Brackets with no others inside, a class such as \w, an escaped sign, or a plain character.
  return RE2::FullMatch(source,
                        *compile(R"((?s)(?:\[(?:\\.|[^\[\]\\])+\]|\\[dDsSwW\W]|[^\\()\[|*+?{^$])\+?)"));
}

}  // namespace

Regex::Regex(const std::string& source) : source_(source) {
  check_size(source);
  std::unique_ptr<RE2> compiled = compile(source_);
  if (compiled->error_code() == RE2::ErrorBadPerlOp) {
    source_ = with_older_group_names(source);
    compiled = compile(source_);
  }
  require(compiled->ok(), "the pattern '{}' is not valid: {}", source, compiled->error());
  if (is_repetition(source_)) {
    repetition_ = {.repeats = source_.ends_with('+') && source_ != "\\+"};
    for (size_t character = 0; character < repetition_->members.size(); ++character)
      repetition_->members[character] =
          RE2::FullMatch(std::string(1, static_cast<char>(character)), *compiled);
  }
  idle_.push_back(std::move(compiled));
}

Regex::~Regex() = default;

Regex::Matcher::Matcher(const Regex& regex) : regex_(regex) {
  if (const std::scoped_lock lock(regex.mutex_); !regex.idle_.empty()) {
    compiled_ = std::move(regex.idle_.back());
    regex.idle_.pop_back();
    return;
  }
  compiled_ = compile(regex.source_);
  // The destructor must not allocate.
  const std::scoped_lock lock(regex.mutex_);
  regex.idle_.reserve(regex.idle_.capacity() + 1);
}

Regex::Matcher::~Matcher() {
  const std::scoped_lock lock(regex_.mutex_);
  regex_.idle_.push_back(std::move(compiled_));
}

bool Regex::Matcher::matches_whole(std::string_view text) const {
  return compiled_->Match({text.data(), text.size()}, 0, text.size(), RE2::ANCHOR_BOTH, nullptr, 0);
}

std::optional<std::string_view> Regex::Matcher::find(std::string_view text, size_t start) const {
  if (!regex_.repetition_) return search(text, start);
  const bool repeats = regex_.repetition_->repeats;
  const auto skip = [&table = regex_.repetition_->members, text](size_t position, bool is_member) {
    while (position < text.size() && is_ascii(text[position]) && table[text[position]] == is_member)
      ++position;
    return position;
  };
  const size_t begin = skip(start, false);
  if (begin == text.size()) return std::nullopt;
  const size_t end = repeats ? skip(begin, true) : begin + 1;
  const bool is_decided = is_ascii(text[begin]) && (!repeats || end == text.size() || is_ascii(text[end]));
  return is_decided ? text.substr(begin, end - begin) : search(text, begin);
}

std::optional<std::string_view> Regex::Matcher::search(std::string_view text, size_t start) const {
  re2::StringPiece found;
  if (!compiled_->Match({text.data(), text.size()}, start, text.size(), RE2::UNANCHORED, &found, 1))
    return std::nullopt;
  return std::string_view(found.data(), found.size());
}

}  // namespace sardonyx
