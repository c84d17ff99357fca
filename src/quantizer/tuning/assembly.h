#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantizer/tuning/calibration.h"

// From the float model to the one that is written.
namespace sardonyx::quantizer::tuning {

/// The names of constants that were computed by a Transpose, with those of what it read.
using Transposals = std::map<std::string, std::string>;

/// A language model may read one matrix both as a table and, transposed, in its last product. This stores the
/// transposed copy, so that both are layers.
Transposals store_transposed_weights(Model& model);

/// `layers` has those that are quantised. Where neither side of a transposal is, the copy goes again.
Model assemble(const Model& model, std::map<std::string, LayerRecipe> layers, const Calibration& calibration,
               const Transposals& transposals);

}  // namespace sardonyx::quantizer::tuning
