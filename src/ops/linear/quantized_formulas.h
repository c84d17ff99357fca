#pragma once

#include "ops/core/builder.h"

// The steps that the formulas of quantised layers share. Passes turn them into an IntegerProduct.
namespace sardonyx::formula {

/// Throws unless an input that is given is int8 or uint8.
void check_bytes(const Wire* input, std::string_view name);

/// As float32: the int32 `sums` times the product of two scales.
Wire* scaled_sums(Builder& builder, Wire* sums, Wire* input_scale, Wire* weight_scale);

/// The codes of `sums * (scale / output_scale)`. The last two inputs have one element each.
Wire* requantized(Builder& builder, Wire* sums, Wire* scale, Wire* output_scale, Wire* output_zero);

}  // namespace sardonyx::formula
