#pragma once

#include <memory>
#include <optional>

#include "ops/nn/conv.h"

namespace sardonyx {

/// A MatMulInteger or ConvInteger with all that follows it in a quantised layer. Its weights are constant and
/// have elements, as have the inputs that hold a value for each channel of the result.
///
/// Without scales, the result is the int32 `sum + bias`. With them it is the float32
/// `(sum + bias) * (input scale * scale) + real bias`, and with `codes` that is rounded to 8 bits.
class IntegerProduct final : public Op {
 public:
  /// The first four are those of `sums`. All but the first two may be omitted.
  enum Input : uint8_t {
    kInput,
    kWeights,
    kInputZero,
    kWeightZeros,
    kBias,
    kInputScale,
    kScales,
    kRealBias,
    kInputCount
  };

  /// clamp(round(value) + zero, lowest, highest)
  struct Codes {
    DType dtype;
    int32_t zero;
    int32_t lowest;
    int32_t highest;
  };

  explicit IntegerProduct(std::shared_ptr<const Op> sums, std::optional<Codes> codes = std::nullopt)
      : sums(std::move(sums)), codes(codes) {}

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return sums->multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// Null for a matrix product.
  const Conv* conv() const;

  const std::shared_ptr<const Op> sums;
  const std::optional<Codes> codes;
};

/// The operator as an IntegerProduct in either layout, or null.
const IntegerProduct* as_integer_product(const Op* op);

}  // namespace sardonyx
