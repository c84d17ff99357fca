#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sardonyx/providers.h"

namespace sardonyx {

class Provider;

struct ProviderSelection {
  std::vector<ProviderChoice> chosen;
  std::vector<std::string> warnings;
};

/// The usable ones among `requested`, and then the CPU. Each of the others gives a warning with the reason,
/// or without `enable_fallback` an error.
SARDONYX_API ProviderSelection select_providers(const std::vector<ProviderChoice>& requested,
                                                bool enable_fallback);

/// Takes one that select_providers() chose.
std::shared_ptr<const Provider> make_provider(const ProviderChoice& choice);

}  // namespace sardonyx
