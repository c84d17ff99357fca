#pragma once

#include "base/digest.h"
#include "sardonyx/session.h"

namespace sardonyx {

/// Adds all that has a say in how weights are prepared, apart from the model: the engine's own code, the
/// processor, the environment and the options. `cpu` has the settled options of that provider.
void add_circumstances(Digest& digest, const SessionOptions& options, const ProviderChoice& cpu);

}  // namespace sardonyx
