#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantizer/recipe.h"
#include "quantizer/tuning/units.h"
#include "quantizer/tuning/workshop.h"

namespace sardonyx::quantizer::tuning {

/// The best quantised form of every layer, by Layer::name.
struct Calibration {
  /// It lacks the units that no sample reached.
  std::map<std::string, LayerRecipe> layers;
  /// For the inputs and the activated outputs of convolutions that have the form kQdq.
  std::map<std::string, Coding> values;
};

/// Throws if a sample makes a layer's input NaN or infinite.
Calibration calibrate(const Model& model, const std::vector<Unit>& units, Samples samples,
                      Workshop& workshop);

/// The form between 4 bits and floats. Its error is so small that it needs no samples.
std::map<std::string, LayerRecipe> in_blocks_of_bytes(const Unit& unit, ThreadPool& pool);

/// What a unit's weights take in the file with codes of this many bits, or as floats with 32.
int64_t stored_bytes(const Unit& unit, int bits, const TuningOptions& options);

/// What the writer appends to the name of a layer's node.
inline constexpr std::string_view kNodeSuffix = "_quant";

}  // namespace sardonyx::quantizer::tuning
