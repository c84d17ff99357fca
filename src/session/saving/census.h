#pragma once

#include "graph/model.h"
#include "sardonyx/tools/inspect.h"

namespace sardonyx {

/// Fills in only the operators and the parameters.
ModelSummary take_census(const Model& model);

}  // namespace sardonyx
