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
#include "passes/layout/layout_cost.h"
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

bool has_bytes(const Node& node) {
  const DType dtype = node.input(0)->fact.dtype;
  return dtype == DType::kInt8 || dtype == DType::kUInt8;
}

Wires wrap_always(const Node& node, Builder& builder) {
  if (node.as<Conv>() || node.as<ConvTranspose>()) return wrap(node, builder, rank_of(node.input(1)));
  if (const auto* pool = node.as<Pool>()) return wrap(node, builder, pool->window.kernel_shape.size() + 2);
  return node.as<Lrn>() ? wrap(node, builder, rank_of(node.input(0))) : Wires{};
}

Wires wrap_float32(const Node& node, Builder& builder) {
  return is_float32(node) ? wrap_always(node, builder) : Wires{};
}

Wires wrap_if_faster(const Node& node, Builder& builder) {
  return is_float32(node) && !is_faster_planar(node) ? wrap_always(node, builder) : Wires{};
}

Wires wrap_integers(const Node& node, Builder& builder) {
  if (node.as<IntegerProduct>()) return wrap(node, builder, rank_of(node.input(IntegerProduct::kWeights)));
  if (!has_bytes(node)) return {};
  // The planar kernel turns bytes into floats, which pays only where a pixel would leave most lanes idle.
  constexpr int64_t kFewChannels = 4;
  const std::optional<Dims>& shape = node.input(0)->fact.shape;
  const bool is_thin = shape && shape->size() > 2 && (*shape)[1].hint() <= kFewChannels;
  return is_thin && is_faster_planar(node) ? Wires{} : wrap_always(node, builder);
}

Wires wrap_after_transpose(const Node& node, Builder& builder) {
  return arrives_channels_last(*node.input(0)) ? wrap(node, builder, rank_of(node.input(0))) : Wires{};
}

/// For operators that are as fast in either layout.
Wires wrap_to_cancel(const Node& node, Builder& builder) {
  const bool may_wrap = is_float(node.input(0)->fact.dtype) && (node.as<Resize>() || node.as<GroupNorm>());
  return may_wrap ? wrap_after_transpose(node, builder) : Wires{};
}

/// Blending each of them alone would cost more than two transpositions. Those of an image that shrinks are
/// blended together, if they fill a vector.
bool has_many_short_rows(const Dims& input, const Dims& output) {
  constexpr int64_t kManyChannels = 16;
  constexpr int64_t kShortRow = 32;
  constexpr int64_t kLeastShrunkRow = 8;
  const size_t down = input.size() - 2;
  if (output[down].hint() < input[down].hint() && output.back().hint() >= kLeastShrunkRow) return false;
  return input[1] == output[1] && input[1].hint() >= kManyChannels && input.back() != output.back() &&
         output.back().is_known() && output.back().value() <= kShortRow;
}

/// An image that must become planar anyway is best transposed before it grows. One of a single channel is
/// planar already.
Wires wrap_resize(const Node& node, Builder& builder) {
  const auto* resize = node.as<Resize>();
  if (!resize) return {};
  const std::optional<Dims>& input = node.input(0)->fact.shape;
  const std::optional<Dims>& output = node.output()->fact.shape;
  if (input && output && input->size() > 2 && input->size() == output->size()) {
    const bool grows = product(spatial_axes(*output)).hint() > product(spatial_axes(*input)).hint();
    const bool blends = is_float32(node) && resize->mode != Interpolation::kNearest;
    if (blends && has_many_short_rows(*input, *output)) return wrap(node, builder, input->size());
    if ((*input)[1] == 1 || (grows && !is_wanted_channels_last(*node.output()))) return {};
  }
  return has_bytes(node) ? wrap_after_transpose(node, builder) : wrap_to_cancel(node, builder);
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
               {{"wrap_if_faster", channels_last_rule().op_types, wrap_if_faster},
                {"wrap_integers", {"IntegerConv", "MaxPool"}, wrap_integers},
                {"wrap_resize", {"Resize", "Upsample"}, wrap_resize},
                {"wrap_to_cancel", {"InstanceNormalization", "GroupNormalization"}, wrap_to_cancel}});
}

void use_channels_last_for_windows(Graph& graph, bool throughout, FunctionRef<bool(const Node&)> is_wanted) {
  const auto wrap_wanted = [&](const Node& node, Builder& builder) {
    return is_wanted(node) ? wrap_always(node, builder) : Wires{};
  };
  apply_layout(graph, throughout,
               {{"wrap_wanted", {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}, wrap_wanted},
                {"wrap_to_cancel", {"Resize", "Upsample"}, wrap_to_cancel}});
}

}  // namespace sardonyx
