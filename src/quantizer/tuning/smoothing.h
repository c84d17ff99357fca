#pragma once

#include "quantizer/tuning/workshop.h"

namespace sardonyx::quantizer::tuning {

/// All channels of a value share one step when it is rounded, so a few large ones leave the others few codes.
/// This evens them out, and gives the weights the difference. The model computes the same as before.
void smooth_channels(Model& model, Samples samples, Workshop& workshop);

}  // namespace sardonyx::quantizer::tuning
