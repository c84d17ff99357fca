#pragma once

#include <cublasLt.h>

#include <optional>

#include "cuda/search.h"

namespace sardonyx::cuda {

/// The handle must outlive the routines, and its device must be current. Those that the limits pass over
/// are included, and come first.
Routines find_products(cublasLtHandle_t cublas, const gpu::ProductProblem& problem,
                       gpu::RoutineLimits limits);

/// The same sums as a product, if each output pixel is made of the input pixel in its place.
std::optional<gpu::ProductProblem> as_product(const gpu::ConvProblem& problem);

}  // namespace sardonyx::cuda
