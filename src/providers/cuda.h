#pragma once

#include <memory>
#include <string>

#include "gpu/backend.h"
#include "sardonyx/providers.h"

// Finding the library that drives CUDA, and reading the provider's options.
namespace sardonyx {

class Provider;

/// Loads the library on first use. Throws, with the reason, if the device cannot be opened.
gpu::Backend& cuda_backend(int device);

/// Every option that the provider honours, with the given value or its default. Throws for a bad value, and
/// adds a warning for each option that is not honoured.
ProviderChoice settle_cuda_options(const ProviderChoice& given, std::vector<std::string>& warnings);

/// These take settled options. Why the provider cannot be used, or nothing. It runs the self-test.
std::string cuda_obstacle(const ProviderChoice& choice);
std::shared_ptr<const Provider> make_cuda_provider(const ProviderChoice& choice);

}  // namespace sardonyx
