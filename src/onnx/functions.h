#pragma once

#include "graph/model.h"

namespace sardonyx {

/// Replaces each call of a model-local function with its body, and removes the functions. Throws for one that
/// calls itself.
void inline_functions(Model& model);

}  // namespace sardonyx
