#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sardonyx/providers.h"

namespace sardonyx {

/// Reads a provider's options, which are strings. Each method gives nothing for an option that is absent, and
/// throws for a bad value.
class OptionReader {
 public:
  /// `provider` is its short name, for messages: "CPU".
  OptionReader(std::string provider, const ProviderChoice& choice)
      : provider_(std::move(provider)), options_(choice.options) {}

  std::optional<std::string> text(const std::string& name) const;
  /// 0, 1, true or false, in any case.
  std::optional<bool> flag(const std::string& name) const;
  /// For int and size_t.
  template <class Number>
  std::optional<Number> number(const std::string& name) const;
  std::optional<std::string> one_of(const std::string& name, const std::vector<std::string>& choices) const;

 private:
  [[noreturn]] void refuse(const std::string& name, const std::string& expected) const;

  std::string provider_;
  const std::map<std::string, std::string>& options_;
};

/// As a session reports a flag.
inline std::string flag_text(bool flag) { return flag ? "1" : "0"; }

}  // namespace sardonyx
