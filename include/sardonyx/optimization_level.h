#pragma once

namespace sardonyx {

/// How much a model is rewritten on loading. Each level includes those before it.
enum class OptimizationLevel {
  /// Nothing is rewritten, and every node runs on its portable kernel.
  kNone = 0,
  /// Constants are folded and needless nodes removed. Tuned kernels are used.
  kBasic = 1,
  /// Nodes are fused.
  kExtended = 2,
  /// Images are kept channels-last.
  kLayout = 3,
  kAll = 99,
};

}  // namespace sardonyx
