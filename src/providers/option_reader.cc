#include "providers/option_reader.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/names.h"

namespace sardonyx {

std::optional<std::string> OptionReader::text(const std::string& name) const {
  const auto found = options_.find(name);
  if (found == options_.end()) return std::nullopt;
  return found->second;
}

std::optional<bool> OptionReader::flag(const std::string& name) const {
  std::optional<std::string> value = text(name);
  if (!value) return std::nullopt;
  for (char& letter : *value) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  if (value == "1" || value == "true") return true;
  if (value == "0" || value == "false") return false;
  refuse(name, "True, False, 1 or 0");
}

template <class Number>
std::optional<Number> OptionReader::number(const std::string& name) const {
  const std::optional<std::string> value = text(name);
  if (!value) return std::nullopt;
  Number number = 0;
  const char* last = value->data() + value->size();
  const auto [end, error] = std::from_chars(value->data(), last, number);
  if (error != std::errc() || end != last) refuse(name, "a whole number");
  return number;
}

template std::optional<int> OptionReader::number(const std::string&) const;
template std::optional<size_t> OptionReader::number(const std::string&) const;

std::optional<std::string> OptionReader::one_of(const std::string& name,
                                                const std::vector<std::string>& choices) const {
  std::optional<std::string> value = text(name);
  if (value && std::ranges::count(choices, *value) == 0) refuse(name, "one of " + quoted_list(choices));
  return value;
}

void OptionReader::refuse(const std::string& name, const std::string& expected) const {
  fail(ErrorCode::kInvalidArgument, "The {} option {} must be {}, not '{}'.", provider_, name, expected,
       options_.at(name));
}

}  // namespace sardonyx
