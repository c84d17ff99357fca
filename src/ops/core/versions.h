#pragma once

#include <string>
#include <vector>

#include "graph/model.h"

namespace sardonyx {

/// A warning for each IR or opset stamp that is newer than any we know. Such a model still loads.
std::vector<std::string> check_versions(const Model& model);

}  // namespace sardonyx
