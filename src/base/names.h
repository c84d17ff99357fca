#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/export.h"

// Names in error messages.
namespace sardonyx {

/// "'a', 'b', 'c'", cut short if there are many, or "none".
SARDONYX_API std::string quoted_list(const std::vector<std::string>& names);

/// " Did you mean 'input'?" if one of `names` is close to `given`, and otherwise nothing.
std::string suggest_name(std::string_view given, const std::vector<std::string>& names);

}  // namespace sardonyx
