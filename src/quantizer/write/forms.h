#pragma once

#include "quantizer/write/editor.h"

// The steps of apply_recipe(), each on one graph, in their order.
namespace sardonyx::quantizer {

/// Rewrites a graph's layers, and the nodes of Recipe::dynamic_operators.
void write_layers(Editor& editor);

/// Inserts QuantizeLinear and DequantizeLinear for Recipe::values.
void round_values(Editor& editor);

/// Merges the nodes of Recipe::integer_operators with those around them.
void merge_into_integer_operators(Editor& editor);

}  // namespace sardonyx::quantizer
