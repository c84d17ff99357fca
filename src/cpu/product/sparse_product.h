#pragma once

#include "cpu/kernels/kernels.h"

namespace sardonyx::cpu {

/// Whether multiply_if_sparse() can gain on a product whose rows have segments of this length.
bool suits_sparse_product(const Kernels& kernels, int64_t segment_length, int64_t columns);

/// Multiplies rows with adjacent whole panels of the usual width, if the rows have enough zeros to make
/// skipping those faster. Otherwise it returns false, having done nothing.
///
/// The results have the dense tiles' bits. For that the weights must be finite, and `out` must have a bias: a
/// sum that has underflowed may be a zero of the other sign.
bool multiply_if_sparse(const Kernels& kernels, const PanelOperands& job, const Destination& out);

}  // namespace sardonyx::cpu
