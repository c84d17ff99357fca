#pragma once

#include <vector>

#include "quantizer/tuning/calibration.h"

namespace sardonyx::quantizer::tuning {

/// For each unit, the error of the model's outputs when it alone is quantised. The model is loaded once, and
/// each run reuses the results of the layers before the one in question. It takes as many of the samples as a
/// fixed amount of arithmetic allows, and at least one.
std::vector<double> measure_unit_errors(const Model& model, const std::vector<Unit>& units,
                                        const Calibration& calibration, Samples samples, Workshop& workshop);

}  // namespace sardonyx::quantizer::tuning
