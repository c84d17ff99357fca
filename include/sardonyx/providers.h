#pragma once

#include <map>
#include <string>
#include <vector>

#include "sardonyx/export.h"

namespace sardonyx {

/// A provider runs nodes on one kind of device. The names are ONNX Runtime's: "CPUExecutionProvider".
struct ProviderChoice {
  std::string name;
  std::map<std::string, std::string> options;
};

/// The names that Sardonyx knows, in order of preference.
SARDONYX_API std::vector<std::string> all_providers();
/// Those that this build can use on this machine.
SARDONYX_API std::vector<std::string> available_providers();

struct ProviderSelection {
  /// With the options that they honour.
  std::vector<ProviderChoice> chosen;
  std::vector<std::string> warnings;
};

/// What a session would use: the usable ones among `requested`, and then the CPU. Each of the others gives a
/// warning with the reason, or without `enable_fallback` an error.
SARDONYX_API ProviderSelection select_providers(const std::vector<ProviderChoice>& requested,
                                                bool enable_fallback);

}  // namespace sardonyx
