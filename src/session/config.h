#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/config.h"

namespace sardonyx {

/// Empty if there is no such entry.
std::string config_value(const Config& config, std::string_view key);

/// The bytes that a setting gives in megabytes, or nothing if it is empty. The name is for errors.
std::optional<double> parse_megabytes(const std::string& text, std::string_view name);

/// A warning for each entry whose key is not known.
std::vector<std::string> idle_entries(const Config& config, bool (*is_known)(std::string_view));

}  // namespace sardonyx
