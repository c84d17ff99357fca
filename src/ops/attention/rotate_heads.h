#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// What comes before a decoder's attention, in one pass: the heads are set apart, and those of Q and K are
/// rotated.
class RotateHeads final : public FloatOp {
 public:
  enum Input : uint8_t {
    /// [batch, position, heads * features]. Without the other two, the first has all three side by side.
    /// Those two may have no positions.
    kQuery,
    kKey,
    kValue,
    /// As for RotaryEmbedding, but in the type that the query is computed in. Without the three, nothing is
    /// rotated.
    kCosines,
    kSines,
    kPositions,
  };

  struct Settings {
    int64_t query_heads;
    int64_t key_heads;
    bool is_interleaved;
  };

  explicit RotateHeads(const Settings& chosen) : settings(chosen) {}

  /// The outputs are Q, K and V, each as [batch, head, position, feature].
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Settings settings;
};

}  // namespace sardonyx
