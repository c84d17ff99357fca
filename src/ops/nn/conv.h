#pragma once

#include <span>
#include <utility>

#include "ops/core/op.h"
#include "ops/nn/window.h"

namespace sardonyx {

/// Inputs: X [batch, channels, spatial...], weights [filters, channels / groups, kernel...], optional bias.
class Conv : public FloatOp {
 public:
  explicit Conv(AttributeReader& attributes);
  Conv(WindowAttributes window, int64_t groups) : window(std::move(window)), groups(groups) {}

  /// Checks input 0 against the weights and the bias at these positions.
  Dims output_shape(const ShapeContext& context, size_t weights_input, size_t bias_input) const;
  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return output_size * product(std::span(*inputs[1]->shape).subspan(1)).value();
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  /// Fills `y`. All tensors are float32, float64, or int32 with sums that wrap.
  void convolve(const Tensor& x, const Tensor& weights, const Tensor* bias, Tensor& y,
                ThreadPool& pool) const;

  const WindowAttributes window;
  const int64_t groups;
};

/// Inputs: X, weights, offsets, optional bias, optional mask.
class DeformConv final : public FloatOp {
 public:
  explicit DeformConv(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Conv conv;
  const int64_t offset_groups;
};

/// Inputs: X [batch, channels, spatial...], weights [channels, filters / groups, kernel...], optional bias.
class ConvTranspose : public FloatOp {
 public:
  explicit ConvTranspose(AttributeReader& attributes);

  /// Here tap k of input position i adds to the output at i * stride + k * dilation - pad_begin. So the pads
  /// are what is cropped from the full result, and pads_end is negative where the output extends beyond it.
  Window resolve(std::span<const int64_t> input_spatial, std::span<const int64_t> kernel) const;
  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t /*output_size*/) const override {
    return inputs[0]->size() * product(std::span(*inputs[1]->shape).subspan(1)).value();
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const WindowAttributes window;
  const int64_t groups;
  const Ints output_padding;
  const Ints output_shape;

 private:
  /// The length of an axis before anything is cropped.
  Dim full_length(size_t axis, const Dim& input, const Dim& kernel) const;
  Dims output_lengths(std::span<const Dim> input_spatial, std::span<const Dim> kernel) const;
};

/// Inputs: columns [batch, channels * taps, positions], the image's lengths, the kernel's lengths.
class Col2Im final : public NumericOp {
 public:
  explicit Col2Im(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const WindowAttributes window;
};

int64_t read_groups(AttributeReader& attributes, std::string_view name = "group");
/// Checks that an optional input has one element for each filter.
void check_bias(const ShapeContext& context, size_t input, const Dim& filters);

}  // namespace sardonyx
