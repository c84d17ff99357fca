#pragma once

#include <memory>

#include "sardonyx/providers.h"

namespace sardonyx {

class Provider;

inline constexpr char kCpuProvider[] = "CPUExecutionProvider";

/// Takes one that select_providers() chose.
std::shared_ptr<const Provider> make_provider(const ProviderChoice& choice);

}  // namespace sardonyx
