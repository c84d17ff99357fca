#pragma once

#include <cublasLt.h>

#include <optional>

#include "cuda/search.h"

namespace sardonyx::cuda {

/// The handle must outlive the routines, and its device must be current.
Routines find_products(cublasLtHandle_t cublas, const gpu::ProductProblem& problem, size_t most_workspace);

/// The same sums as a product, if each output pixel is made of the input pixel in its place.
std::optional<gpu::ProductProblem> as_product(const gpu::ConvProblem& problem);

}  // namespace sardonyx::cuda
