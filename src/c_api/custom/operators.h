#pragma once

#include "c_api/options.h"

namespace sardonyx::c_api {

/// Opens a library of custom operators, which stays loaded for good, and lets it add its domains. Returns its
/// handle.
void* register_library(OrtSessionOptions& options, const std::string& path);

/// Gives the options those of the domains' operators that run on the CPU.
void add_operators(std::span<const OrtCustomOpDomain* const> domains, SessionOptions& options);

}  // namespace sardonyx::c_api
