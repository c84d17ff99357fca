#pragma once

#include <optional>
#include <vector>

#include "ops/attention/fused_attention.h"
#include "runtime/padding/token_axes.h"
#include "runtime/plan/concrete_facts.h"

namespace sardonyx {

/// For each input of a node, where its tokens lie. Nothing for one that all tokens read alike.
using InputTokens = std::vector<std::optional<TokenAxes>>;

/// Follows the tokens of a batch through single nodes, at concrete shapes.
class TokenLinks {
 public:
  TokenLinks(const ConcreteFacts& facts, const TokenGrid& grid) : facts_(facts), grid_(grid) {}

  /// Nothing unless the node computes each token of its results from that token of its inputs alone.
  std::optional<InputTokens> backward(const ScheduledNode& node, const TokenAxes& results) const;
  /// Where such a node puts the tokens of one input.
  std::optional<TokenAxes> forward(const ScheduledNode& node, size_t input, const TokenAxes& axes) const;
  /// Nothing unless the value's axes for samples and positions have the batch's lengths.
  std::optional<TokenAxes> on_axes(Slot slot, int64_t sample_axis, int64_t position_axis) const;

  Shape shape_of(Slot slot) const { return to_shape(*facts_.by_slot()[slot]->shape); }
  /// Whether all its inputs and outputs have a known size, elements, and a type that can be copied as bytes.
  bool is_plain(const ScheduledNode& node) const;

 private:
  const ConcreteFacts& facts_;
  TokenGrid grid_;
};

}  // namespace sardonyx
