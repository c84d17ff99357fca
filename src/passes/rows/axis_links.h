#pragma once

#include <optional>
#include <span>

#include "base/shape.h"
#include "graph/graph.h"

// Which axes a node treats one index at a time, as a product treats the rows of its left operand.
namespace sardonyx {

/// Stands for an input that every index reads alike, such as a weight.
inline constexpr int64_t kNoAxis = -1;

/// If each index along an axis of the node's results comes from that index of its inputs alone, and in the
/// same way, the axis of each input. Views and attention give nothing: they need more than an axis to
/// describe. `result` is the shape of output 0. Where a length is a symbol, it may yet broadcast.
std::optional<Ints> input_axes(const Node& node, std::span<const Fact* const> inputs, const Dims& result,
                               size_t axis);

/// Whether the node's main work is a matrix product.
bool is_matrix_product(const Node& node);

}  // namespace sardonyx
