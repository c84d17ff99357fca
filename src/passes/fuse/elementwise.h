#pragma once

#include <optional>

#include "base/function_ref.h"
#include "graph/graph.h"
#include "ops/fused/fused.h"

namespace sardonyx {

/// What a provider's kernels can compute in one node.
struct FusionPolicy {
  FunctionRef<bool(const Node&)> is_elementwise;
  /// Asked of convolutions and products.
  FunctionRef<bool(const Node&)> takes_epilogue;
  size_t most_terms;
};

/// Joins elementwise nodes to the convolution, product or elementwise node that feeds them. A
/// DequantizeLinear joins its reader instead, if it has only one, so that its values never reach memory.
void fuse_elementwise(Graph& graph, const FusionPolicy& policy);

/// How many terms and outputs read a value.
int64_t reader_count(const Fused& fused, int value);
/// Whether a term exists, and is the only reader of the one before it.
bool continues_alone(const Fused& fused, size_t term);

/// The additions after a node's first term that its kernel can make on its way out.
struct LeadingSums {
  /// An input that is added to each row.
  std::optional<size_t> bias_input;
  /// An input with the result's shape.
  std::optional<size_t> addend_input;
  /// The first term that remains.
  size_t next_term;
};
/// `own_bias` is an input of the first term.
LeadingSums find_leading_sums(const Node& node, const Fused& fused, std::optional<size_t> own_bias,
                              bool takes_addend);

}  // namespace sardonyx
