#include "passes/layout.h"

#include <algorithm>

#include "ops/fused/channels_last.h"
#include "ops/image/resize.h"
#include "ops/nn/conv.h"
#include "ops/nn/normalization.h"
#include "ops/nn/pool.h"
#include "ops/shape/transpose.h"
#include "passes/common_nodes.h"
#include "passes/pattern.h"
#include "passes/rule.h"

namespace sardonyx {
namespace {

Wires wrap(const Node& node, Builder& builder, size_t rank) {
  const auto is_unread = [](const Wire* wire) { return !wire || wire->is_unused(); };
  if (node.input(0)->fact.dtype != DType::kFloat32 || rank < 3 ||
      !std::all_of(node.outputs().begin() + 1, node.outputs().end(), is_unread))
    return {};
  Wires inputs = node.inputs();
  inputs[0] = builder.transpose(inputs[0], to_channels_last(rank));
  Wire* image =
      builder.add_op(node.op_type + "ChannelsLast", std::make_shared<ChannelsLast>(node.op), inputs).front();
  Wires results(node.outputs().size());
  results[0] = builder.transpose(image, to_channels_first(rank));
  return results;
}

Wires wrap_always(const Node& node, Builder& builder) {
  if (node.as<Conv>() || node.as<ConvTranspose>()) return wrap(node, builder, rank_of(node.input(1)));
  if (const auto* pool = node.as<Pool>()) return wrap(node, builder, pool->window.kernel_shape.size() + 2);
  return node.as<Lrn>() ? wrap(node, builder, rank_of(node.input(0))) : Wires{};
}

/// For operators that are as fast in either layout.
Wires wrap_to_cancel(const Node& node, Builder& builder) {
  const Node* source = produced_by(node.input(0), "Transpose");
  if (!source || !(node.as<Resize>() || node.as<GroupNorm>())) return {};
  const size_t rank = rank_of(node.input(0));
  return source->as<Transpose>()->perm(rank) == to_channels_first(rank) ? wrap(node, builder, rank) : Wires{};
}

}  // namespace

void use_channels_last(Graph& graph, bool throughout) {
  const Rule always{"wrap_always", {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LRN"}, wrap_always};
  const Rule to_cancel{"wrap_to_cancel",
                       {"Resize", "Upsample", "InstanceNormalization", "GroupNormalization"},
                       wrap_to_cancel};
  apply_rules(graph, throughout ? Stage::kLayout : Stage::kSimplify, {always, to_cancel});
  // Each reader of an image has asked for a transposition of its own.
  merge_common_nodes(graph);
}

}  // namespace sardonyx
