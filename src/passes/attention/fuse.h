#pragma once

#include "passes/core/rule.h"

namespace sardonyx {

inline bool is_16_bit_float(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

/// Replaces the MatMul that ends the pattern of attention with a FusedAttention in float32. If the pattern is
/// in 16 bits, that lies between Casts, and no longer rounds or overflows between its steps.
Proposal fuse_attention(const Node& node, Builder& builder);

}  // namespace sardonyx
