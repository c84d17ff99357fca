#pragma once

#include <optional>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace sardonyx {

/// The larger of the sizes of a FusedAttention's keys and values, if both are known.
std::optional<int64_t> head_features(const Node& attention);

/// For a provider that keeps a file's 16-bit floats. Fuses attention in such a type, whether the file has it
/// as a pattern or as an operator, wherever has_kernel(type, head_features()) holds.
void fuse_narrow_attention(Graph& graph, FunctionRef<bool(DType, int64_t)> has_kernel);

}  // namespace sardonyx
