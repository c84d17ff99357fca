#include "gpu/layout.h"

#include <algorithm>

#include "gpu/gpu_lowering.h"
#include "ops/nn/conv.h"
#include "ops/nn/pool.h"
#include "passes/core/pattern.h"
#include "passes/layout/channels_last.h"
#include "passes/layout/layout_cost.h"

namespace sardonyx::gpu {
namespace {

bool is_pointwise(const Node& node) {
  const Conv* op = node.as<Conv>();
  if (!op || op->groups != 1) return false;
  return std::ranges::all_of(spatial_axes(shape_of(node.input(1))),
                             [](const Dim& taps) { return taps == 1; });
}

Wires separate_bias(const Node& node, Builder& builder) {
  if (!node.input(2)) return {};
  Ints spatial = iota(rank_of(node.input(1)) - 1);
  spatial.erase(spatial.begin());
  Wire* sums = builder.add_copy(node, {node.input(0), node.input(1)}).front();
  return {builder.add("Add", {sums, builder.add("Unsqueeze", {node.input(2), builder.ints(spatial)})})};
}

}  // namespace

bool is_depthwise(const Node& node) {
  const Conv* op = main_op_as<Conv>(node);
  const Tensor* weights = op ? node.input(1)->constant() : nullptr;
  if (!weights || weights->rank() != 4 || weights->size() == 0) return false;
  const Shape& shape = weights->shape();
  return shape[0] == op->groups && shape[1] == 1 && shape[0] % kPack == 0 && op->window.dilation(0) == 1 &&
         op->window.dilation(1) == 1 && DepthwiseJob::suits(shape[3], op->window.stride(1));
}

void choose_layouts(Graph& graph, bool allows_tf32, bool throughout) {
  use_channels_last_for_windows(graph, throughout, [&](const Node& node) {
    if (node.input(0)->fact.dtype != DType::kFloat32 || allows_tf32 || is_depthwise(node)) return true;
    // These work in either layout, and so take the one that they find.
    return (node.as<Pool>() || is_pointwise(node)) && arrives_channels_last(*node.input(0));
  });
  apply_rules(graph, Stage::kSimplify, {{"separate_bias", {"Conv", "ConvTranspose"}, separate_bias}});
}

}  // namespace sardonyx::gpu
