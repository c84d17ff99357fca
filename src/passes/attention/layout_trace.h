#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "ops/attention/fused_attention.h"

namespace sardonyx {

/// The layouts of Q, K and V, in the order of the inputs.
inline constexpr std::array kLayouts = {&FusedAttention::Settings::query, &FusedAttention::Settings::key,
                                        &FusedAttention::Settings::value};

/// Follows where the four axes of an attention operand lie in memory, from one tensor to another that holds
/// the same elements. Reshaping changes nothing here, so any chain of views may come between two steps.
class LayoutTrace {
 public:
  struct Placement {
    /// Of rank 4.
    Dims shape;
    FusedAttention::Layout layout;
  };

  LayoutTrace(const Dims& shape, const FusedAttention::Layout& layout);

  /// Each step returns false, and leaves the trace unusable, if the axes cannot be followed.
  /// From a tensor of this shape to its transposition.
  bool transpose(const Dims& shape, const Ints& perm);
  /// From a tensor of this shape to one that holds it as the positions from `first` of an axis of `length`.
  bool widen(const Dims& shape, size_t axis, int64_t first, int64_t length);
  /// From a tensor of this shape to one that is expanded to it along an axis.
  bool unrepeat(const Dims& shape, size_t axis);

  /// Nothing if an axis of the operand is scattered.
  std::optional<Placement> placement() const;

 private:
  /// A factor of one of the operand's axes. A step along it is `weight` steps along that axis.
  struct Segment {
    int64_t axis;
    Dim length;
    Dim weight;
  };
  using Runs = std::vector<Segment>;

  /// The segments that make up each axis of the tensor, split where need be.
  std::optional<std::vector<Runs>> divide(const Dims& shape) const;
  void join(const std::vector<Runs>& groups);
  Dim stored_heads() const;

  /// From the outermost in memory to the innermost. None has length 1.
  Runs segments_;
  int64_t first_head_;
  std::optional<int64_t> head_count_;
};

}  // namespace sardonyx
