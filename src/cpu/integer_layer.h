#pragma once

#include <vector>

#include "cpu/epilogue.h"
#include "cpu/kernels/bytes.h"
#include "ops/fused/integer_product.h"

namespace sardonyx::cpu {

/// What the algorithms for an IntegerProduct share: what becomes of its sums.
class IntegerLayer {
 public:
  IntegerLayer(const Lowering& lowering, const IntegerProduct& product);

  /// For one run. `input_zero` is the zero point that the input still had when it was multiplied.
  Requantization requantization(const KernelContext& context, const Epilogue::Bound& bound,
                                int32_t input_zero) const;
  /// The input's zero point in a run.
  static int32_t input_zero(const KernelContext& context);

  const IntegerProduct& product;
  const Epilogue epilogue;
  const bool is_input_signed;
  /// As in Requantization. The last is empty if the packed weights have no zero points left.
  std::vector<int32_t> offsets;
  std::vector<int32_t> weight_sums;
  std::vector<int32_t> weight_zeros;
};

/// Holds packed weights, and plans steps that point into it.
using IntegerPlanner = std::function<Step(const StepShapes&)>;

/// The zero point of each filter.
Ints weight_zeros_of(const Lowering& lowering, int64_t filters);

/// The window of a channels-last convolution.
Window window_of(const Conv& conv, const StepShapes& shapes);

/// Nothing unless the convolution is depthwise, or has narrow groups.
IntegerPlanner integer_depthwise(const Lowering& lowering, const IntegerProduct& product);

}  // namespace sardonyx::cpu
