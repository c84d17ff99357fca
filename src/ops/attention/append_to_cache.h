#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// A copy of a cache of [batch, head, position, feature], lengthened with zeros, in which each sample has new
/// positions from its own start. It is a Pad and a TensorScatter that move the cache once.
class AppendToCache final : public Op {
 public:
  /// The last two are int64: one for each sample, and the least length of the result.
  enum Input : uint8_t { kCache, kUpdate, kStarts, kLength };

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

}  // namespace sardonyx
