#pragma once

#include "graph/model.h"
#include "quantizer/recipe.h"

namespace sardonyx::quantizer {

/// A copy of a model from read_float_model(), with the recipe carried out, in a newer opset if that takes
/// one. Throws for a name that the model lacks, and for codes that do not fit their layer or form.
/// OptimizedModel and StagedModel save the result.
Model apply_recipe(const Model& model, const Recipe& recipe);

}  // namespace sardonyx::quantizer
