#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/config.h"

namespace sardonyx {

/// Empty if there is no such entry.
std::string config_value(const Config& config, std::string_view key);

/// A warning for each entry whose key is not known.
std::vector<std::string> idle_entries(const Config& config, bool (*is_known)(std::string_view));

}  // namespace sardonyx
