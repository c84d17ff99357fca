#pragma once

#include "c_api/options.h"
#include "sardonyx/custom_operator.h"

namespace sardonyx::c_api {

/// Opens a library of custom operators, which stays loaded for good, and lets it add its domains. Returns its
/// handle.
void* register_library(OrtSessionOptions& options, const std::string& path);

/// Those in the options' domains that run on the CPU.
std::vector<CustomOperator> operators_of(const OrtSessionOptions& options, const Logger& logger);

}  // namespace sardonyx::c_api
