#pragma once

#include <array>
#include <vector>

#include "ops/attention/fused_attention.h"
#include "runtime/schedule.h"

namespace sardonyx {

/// The inputs of a FusedAttention that broadcast to [sample, head, query, key].
inline constexpr std::array<size_t, 3> kMaskInputs = {FusedAttention::kBias, FusedAttention::kKeep,
                                                      FusedAttention::kOuterBias};

/// What loading can tell about a graph's padding: which attentions have a mask that a caller supplies.
class MaskedAttentions {
 public:
  explicit MaskedAttentions(const Schedule& schedule);

  /// Also true of a graph that must run as a whole, because it has state, a device or random numbers.
  bool empty() const { return inputs_.empty(); }
  /// These take a position in the schedule.
  bool is_masked(size_t node) const { return kinds_[node] != Kind::kOther; }
  /// Whether it is masked, and its queries and keys are projections of the same tokens.
  bool is_self_attention(size_t node) const { return kinds_[node] == Kind::kSelf; }
  /// Whether the value depends on the elements of no other inputs than the masks do.
  bool comes_from_masks(Slot slot) const { return !has_other_sources_[slot]; }

  /// A quick test for the commonest run without padding, in which the masks come from matrices of ones.
  bool are_all_ones(std::span<const Value> inputs) const;

 private:
  enum class Kind : uint8_t { kOther, kCross, kSelf };

  std::vector<Kind> kinds_;
  /// The graph's inputs on whose elements the masks depend.
  std::vector<size_t> inputs_;
  /// By slot.
  std::vector<bool> has_other_sources_;
};

}  // namespace sardonyx
