#pragma once

#include <optional>

#include "ops/core/ints_argument.h"
#include "ops/core/op.h"

namespace sardonyx {

/// The operators ReduceSum, ReduceMax and so on.
class Reduce final : public FloatOp {
 public:
  enum class Function { kSum, kMean, kMax, kMin, kProd, kL1, kL2, kSumSquare, kLogSum, kLogSumExp };

  Reduce(AttributeReader& attributes, Function function);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// The axes that are reduced, sorted and non-negative. Throws NotKnownYet if they or the rank are unknown.
  /// Without any, each element is reduced on its own: kL1 gives its magnitude, kSumSquare its square.
  Ints axes(const ShapeContext& context) const;
  /// Whether integers are reduced as real numbers, and the result is truncated.
  bool needs_reals() const {
    return function == Function::kL2 || function == Function::kLogSum || function == Function::kLogSumExp;
  }

  const Function function;
  const bool keep_dims;

 private:
  Ints resolve_axes(const std::optional<Ints>& given, size_t rank) const;

  IntsArgument axes_;
  bool empty_means_none_;
};

}  // namespace sardonyx
