#include "base/names.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace sardonyx {
namespace {

/// Only the ends of names are compared, since the time is quadratic.
std::string comparable(std::string_view name) {
  constexpr size_t kLongest = 128;
  std::string text(name.substr(name.size() - std::min(name.size(), kLongest)));
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    size_t diagonal = std::exchange(row[0], i + 1);
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (a[i] == b[j] ? 0 : 1)});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 12;
  if (names.empty()) return "none";
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) shown.push_back("'" + names[i] + "'");
  return join(shown, ", ") +
         (names.size() > kMostShown ? format_text(" and {} more", names.size() - kMostShown) : "");
}

std::string suggest_name(std::string_view given, const std::vector<std::string>& names) {
  const std::string wanted = comparable(given);
  const std::string* nearest = nullptr;
  size_t least = std::string::npos;
  for (const std::string& name : names) {
    const std::string candidate = comparable(name);
    const size_t distance = edit_distance(wanted, candidate);
    const size_t longer = std::max(wanted.size(), candidate.size());
    const bool is_close = 5 * distance <= 2 * longer || (wanted.size() > 2 && candidate.starts_with(wanted));
    if (!is_close || distance >= least) continue;
    nearest = &name;
    least = distance;
  }
  return nearest ? format_text(" Did you mean '{}'?", *nearest) : "";
}

}  // namespace sardonyx
