#pragma once

#include <utility>

#include "ops/nn/conv.h"

namespace sardonyx {

/// Inputs: X, weights, and optionally their zero points.
class ConvInteger final : public Op {
 public:
  explicit ConvInteger(AttributeReader& attributes) : conv(attributes) {}
  explicit ConvInteger(Conv settings) : conv(std::move(settings)) {}

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return conv.multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Conv conv;
};

}  // namespace sardonyx
