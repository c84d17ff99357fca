#pragma once

#include "ops/core/builder.h"
#include "passes/core/decline.h"

namespace sardonyx {

/// Folding into narrower weights would round them a second time.
inline bool is_foldable(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

/// A copy of a Conv or ConvTranspose whose result is multiplied by `factors` and then moved by `shifts`, or
/// a Decline if its weights or bias do not allow that. Each is null or a constant with an element for each
/// filter.
Proposal scaled_and_shifted(const Node& conv, Wire* factors, Wire* shifts, Builder& builder);

/// Whether a factor of its input can move into the constant weights of a Conv or ConvTranspose.
bool may_scale_input(const Node& conv, double factor);

}  // namespace sardonyx
