#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/model.h"
#include "quantizer/recipe.h"
#include "sardonyx/tools/quantizer.h"

// Recipes that follow the caller's options, and round each weight to the nearest code.
namespace sardonyx::quantizer {

Recipe dynamic_recipe(const Model& model, const QuantizerOptions& options);

/// Those whose ranges static_recipe() needs.
std::vector<std::string> values_to_round(const Model& model, const QuantizerOptions& options);
Recipe static_recipe(const Model& model, const QuantizerOptions& options, const ValueRanges& ranges);

Recipe block_recipe(const Model& model, const std::map<std::string, BlockOptions>& layers);

}  // namespace sardonyx::quantizer
