#pragma once

#include <vector>

#include "cpu/epilogue.h"
#include "cpu/kernels/bytes/bytes.h"
#include "ops/fused/integer_product.h"

namespace sardonyx::cpu {

/// What the algorithms for an IntegerProduct share: what becomes of its sums.
class IntegerLayer {
 public:
  IntegerLayer(const Lowering& lowering, const IntegerProduct& product);

  /// For one run, as if neither operand had a zero point.
  Requantization requantization(const KernelContext& context, const Epilogue::Bound& bound) const;

  const IntegerProduct& product;
  const Epilogue epilogue;

 private:
  std::vector<int32_t> offsets_;
};

/// Holds packed weights, and plans steps that point into it.
using IntegerPlanner = std::function<Step(const StepShapes&)>;

/// The zero point of each filter.
Ints weight_zeros_of(const Lowering& lowering, int64_t filters);

/// The window of a channels-last convolution.
Window window_of(const Conv& conv, const StepShapes& shapes);

/// Nothing unless the convolution is depthwise, and has many channels.
IntegerPlanner depthwise_windows(const Lowering& lowering, const IntegerProduct& product);
/// Nothing unless the convolution is depthwise, or has narrow groups.
IntegerPlanner integer_depthwise(const Lowering& lowering, const IntegerProduct& product);
/// Nothing unless Winograd's algorithm is exact for the weights, and much faster than the direct one.
IntegerPlanner integer_winograd(const Lowering& lowering, const IntegerProduct& product);

}  // namespace sardonyx::cpu
