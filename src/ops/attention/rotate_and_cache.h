#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// What comes before a decoder's attention, in one pass: the heads are set apart, those of Q and K are
/// rotated, and K and V are written into copies of their caches, which zeros lengthen.
class RotateAndCache final : public FloatOp {
 public:
  enum Input : uint8_t {
    /// [batch, position, heads * features]. Without the other two, the first has all three side by side.
    /// Those two may have no positions, if the caches already hold them.
    kQuery,
    kKey,
    kValue,
    /// [batch, head, position, feature], and optional.
    kPastKey,
    kPastValue,
    /// int64: where each sample's new positions go in the caches.
    kStarts,
    /// int64: the least length of the caches.
    kLength,
    /// As for RotaryEmbedding. Without the three, nothing is rotated.
    kCosines,
    kSines,
    kPositions,
  };

  struct Settings {
    int64_t query_heads;
    int64_t key_heads;
    bool is_interleaved;
  };

  explicit RotateAndCache(const Settings& chosen) : settings(chosen) {}

  /// The outputs are Q and the two caches, each as [batch, head, position, feature].
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Settings settings;
};

}  // namespace sardonyx
