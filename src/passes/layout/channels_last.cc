#include "passes/layout/channels_last.h"

#include <algorithm>

#include "ops/fused/channels_last.h"
#include "ops/fused/integer_product.h"
#include "ops/image/resize.h"
#include "ops/nn/conv.h"
#include "ops/nn/normalization.h"
#include "ops/nn/pool.h"
#include "ops/shape/transpose.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/simplify/common_nodes.h"

namespace sardonyx {
namespace {

Wires wrap(const Node& node, Builder& builder, size_t rank) {
  const auto is_unread = [](const Wire* wire) { return !wire || wire->is_unused(); };
  if (rank < 3 || !std::all_of(node.outputs().begin() + 1, node.outputs().end(), is_unread)) return {};
  Wires inputs = node.inputs();
  inputs[0] = builder.transpose(inputs[0], to_channels_last(rank));
  Wire* image =
      builder.add_op(node.op_type + "ChannelsLast", std::make_shared<ChannelsLast>(node.op), inputs).front();
  Wires results(node.outputs().size());
  results[0] = builder.transpose(image, to_channels_first(rank));
  return results;
}

bool is_float32(const Node& node) { return node.input(0)->fact.dtype == DType::kFloat32; }

Wires wrap_always(const Node& node, Builder& builder) {
  if (node.as<Conv>() || node.as<ConvTranspose>()) return wrap(node, builder, rank_of(node.input(1)));
  if (const auto* pool = node.as<Pool>()) return wrap(node, builder, pool->window.kernel_shape.size() + 2);
  return node.as<Lrn>() ? wrap(node, builder, rank_of(node.input(0))) : Wires{};
}

Wires wrap_float32(const Node& node, Builder& builder) {
  return is_float32(node) ? wrap_always(node, builder) : Wires{};
}

Wires wrap_integers(const Node& node, Builder& builder) {
  if (node.as<IntegerProduct>()) return wrap(node, builder, rank_of(node.input(IntegerProduct::kWeights)));
  const DType dtype = node.input(0)->fact.dtype;
  return dtype == DType::kInt8 || dtype == DType::kUInt8 ? wrap_always(node, builder) : Wires{};
}

/// For operators that are as fast in either layout.
Wires wrap_to_cancel(const Node& node, Builder& builder) {
  const Node* source = produced_by(node.input(0), "Transpose");
  if (!source || !is_float(node.input(0)->fact.dtype) || !(node.as<Resize>() || node.as<GroupNorm>()))
    return {};
  const size_t rank = rank_of(node.input(0));
  return source->as<Transpose>()->perm(rank) == to_channels_first(rank) ? wrap(node, builder, rank) : Wires{};
}

void apply_layout(Graph& graph, bool throughout, const std::vector<Rule>& rules) {
  apply_rules(graph, throughout ? Stage::kLayout : Stage::kSimplify, rules);
  // Each reader of an image has asked for a transposition of its own.
  merge_common_nodes(graph);
}

}  // namespace

Rule channels_last_rule() {
  return {"wrap_float32", {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LRN"}, wrap_float32};
}

void use_channels_last(Graph& graph, bool throughout) {
  apply_layout(graph, throughout,
               {channels_last_rule(),
                {"wrap_integers", {"IntegerConv", "MaxPool"}, wrap_integers},
                {"wrap_to_cancel",
                 {"Resize", "Upsample", "InstanceNormalization", "GroupNormalization"},
                 wrap_to_cancel}});
}

void use_channels_last_for_windows(Graph& graph, bool throughout) {
  apply_layout(graph, throughout,
               {{"wrap_always", {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}, wrap_always},
                {"wrap_to_cancel", {"Resize", "Upsample"}, wrap_to_cancel}});
}

}  // namespace sardonyx
