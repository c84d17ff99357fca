#pragma once

#include "api/tools.h"
#include "graph/model.h"

namespace sardonyx {

/// Fills in only the operators and the parameters.
ModelSummary take_census(const Model& model);

}  // namespace sardonyx
