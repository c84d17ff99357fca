#include "passes/attention/narrow.h"

#include <algorithm>
#include <cstring>

#include "base/convert.h"
#include "ops/attention/attention_builder.h"
#include "passes/attention/fuse.h"
#include "passes/core/pattern.h"
#include "passes/simplify/common_nodes.h"

namespace sardonyx {
namespace {

using KernelTest = FunctionRef<bool(DType, int64_t)>;

bool suits_kernel(const Node& attention, DType dtype, KernelTest has_kernel) {
  const std::optional<int64_t> features = head_features(attention);
  return features && has_kernel(dtype, *features);
}

Proposal fuse_narrow_pattern(const Node& node, Builder& builder, KernelTest has_kernel) {
  if (!is_16_bit_float(node.output()->fact.dtype)) return {};
  Proposal proposal = fuse_attention(node, builder);
  // Its products are better off on the device than the whole of it on the host.
  for (const Node* added : builder.added()) {
    if (!proposal.results.empty() && added->as<FusedAttention>() &&
        !suits_kernel(*added, DType::kFloat32, has_kernel))
      return Decline{"the device has no kernel for heads of its size"};
  }
  return proposal;
}

/// The very same numbers in `dtype`, or null.
Wire* exactly_narrowed(const Wire* wire, DType dtype, Builder& builder) {
  if (const Tensor* wide = wire->constant()) {
    const Tensor narrow = converted(*wide, dtype);
    const bool is_exact = wide->size() == 0 || std::memcmp(converted(narrow, wide->dtype()).bytes(),
                                                           wide->bytes(), wide->byte_size()) == 0;
    return is_exact ? builder.constant(narrow) : nullptr;
  }
  const Node* cast = produced_by(wire, "Cast");
  return cast && cast->input(0)->fact.dtype == dtype ? cast->input(0) : nullptr;
}

/// Removes the Casts around an attention. Its kernel still sums in float32.
Wires drop_casts_around_attention(const Node& cast, Builder& builder, KernelTest has_kernel) {
  const DType dtype = cast.output()->fact.dtype;
  const Node* attention = produced_by(cast.input(0), "FusedAttention");
  if (!attention || !is_16_bit_float(dtype) || cast.input(0)->fact.dtype != DType::kFloat32 ||
      !cast.input(0)->has_one_use() || !suits_kernel(*attention, dtype, has_kernel))
    return {};
  Wires inputs = attention->inputs();
  for (size_t i = 0; i <= FusedAttention::kBias; ++i) {
    if (!attention->input(i)) continue;
    inputs[i] = exactly_narrowed(inputs[i], dtype, builder);
    if (!inputs[i]) return {};
  }
  return {add_attention(builder, attention->as<FusedAttention>()->settings, inputs)};
}

}  // namespace

std::optional<int64_t> head_features(const Node& attention) {
  const FusedAttention::Settings& settings = attention.as<FusedAttention>()->settings;
  const Dim& keys = shape_of(attention.input(FusedAttention::kQuery)).at(settings.query.axes.back());
  const Dim& values = shape_of(attention.input(FusedAttention::kValue)).at(settings.value.axes.back());
  if (!keys.is_known() || !values.is_known()) return std::nullopt;
  return std::max(keys.value(), values.value());
}

void fuse_narrow_attention(Graph& graph, KernelTest has_kernel) {
  if (std::ranges::none_of(graph.wires(), [](const Wire& wire) { return is_16_bit_float(wire.fact.dtype); }))
    return;
  const auto fuse = [&](const Node& node, Builder& builder) {
    return fuse_narrow_pattern(node, builder, has_kernel);
  };
  const auto drop_casts = [&](const Node& node, Builder& builder) {
    return drop_casts_around_attention(node, builder, has_kernel);
  };
  apply_rules(graph, Stage::kSimplify,
              {{"fuse_attention", {"MatMul"}, fuse}, {"drop_casts_around_attention", {"Cast"}, drop_casts}});
  // The operands are in reach of this stage only now. It has given its reasons for the rest before.
  std::vector<DeclinedRewrite> repeated;
  const DeclineLog log(repeated);
  apply_rules(graph, Stage::kAttention);
  merge_common_nodes(graph);
}

}  // namespace sardonyx
