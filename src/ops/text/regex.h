#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/platform/mutex.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace sardonyx {

/// A regular expression in RE2's syntax, for UTF-8 text.
///
/// RE2 takes a lock in every search, over which threads would contend and which fork() would not wait for.
/// So each thread borrows a compiled copy of its own, as a Matcher.
class Regex {
 public:
  class Matcher {
   public:
    explicit Matcher(const Regex& regex);
    Matcher(const Matcher&) = delete;
    Matcher& operator=(const Matcher&) = delete;
    ~Matcher();

    bool matches_whole(std::string_view text) const;
    /// The longest of the matches that begin first at or after `start`, as a part of the text.
    std::optional<std::string_view> find(std::string_view text, size_t start) const;

   private:
    std::optional<std::string_view> search(std::string_view text, size_t start) const;

    const Regex& regex_;
    std::unique_ptr<re2::RE2> compiled_;
  };

  /// Throws if the pattern is not valid.
  explicit Regex(const std::string& source);
  Regex(const Regex&) = delete;
  Regex& operator=(const Regex&) = delete;
  ~Regex();

 private:
  /// A pattern that is one character of a set, or a repetition of them, as most tokens and separators are. In
  /// ASCII text a table finds those several times faster than RE2's two passes.
  struct Repetition {
    std::array<bool, 128> members;
    bool repeats;
  };

  std::string source_;
  std::optional<Repetition> repetition_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<re2::RE2>> idle_;
};

}  // namespace sardonyx
