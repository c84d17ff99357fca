#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sardonyx/providers.h"

// Reading the CPU provider's options.
namespace sardonyx {

class Provider;

/// Those of the given options that the provider honours. Throws for a bad value, and adds a warning for one
/// that this processor cannot follow.
ProviderChoice settle_cpu_options(const ProviderChoice& given, std::vector<std::string>& warnings);

/// Whether settled options ask for tuned kernels even without optimisation.
bool tunes_each_node(const ProviderChoice& choice);

/// Whether settled options, or else SARDONYX_SKIP_PADDING, ask for zeros in place of padding. Throws for a
/// bad value.
bool zeroes_padding(const ProviderChoice& choice);

/// Takes settled options.
std::shared_ptr<const Provider> make_cpu_provider_for(const ProviderChoice& choice);

}  // namespace sardonyx
