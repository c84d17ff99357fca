#pragma once

#include "graph/model.h"

namespace sardonyx {

/// Replaces each call of a model-local function with its body, and removes the functions. Throws for one that
/// calls itself.
void inline_functions(Model& model);

/// As inline_functions, for a model that will be written: a file has one version of each domain, so it also
/// takes over the domains that only its functions imported.
void inline_functions_for_file(Model& model);

}  // namespace sardonyx
