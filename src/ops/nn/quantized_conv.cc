#include "ops/nn/quantized_conv.h"

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/fused/channels_last.h"
#include "ops/quantize/formulas.h"

namespace sardonyx {
namespace {

/// Checks that a scale or a zero point has one element, or one for each of `filters`.
void check_parameter(const ShapeContext& context, size_t input, const Dim& filters = 1) {
  if (!context.has_input(input)) return;
  const Dim count = product(context.shape(input));
  require(may_equal(count, 1) || may_equal(count, filters), "input {} has {} elements, but must have {}",
          input, count, filters == 1 ? "one" : "one, or one for each output channel");
}

/// An 8-bit tensor as int32, less its zero point, which may differ along the first axis.
Tensor centered(const Tensor& quantized, const Tensor* zero_point) {
  Tensor result(DType::kInt32, quantized.shape());
  convert_into(quantized, result);
  if (!zero_point) return result;
  int32_t* values = result.data<int32_t>();
  for (const int64_t zero : to_ints(*zero_point)) {
    for (int64_t i = result.size() / zero_point->size(); i > 0; --i) *values++ -= static_cast<int32_t>(zero);
  }
  return result;
}

/// Inputs: X, weights, and optionally their zero points.
class ConvInteger final : public Op {
 public:
  explicit ConvInteger(AttributeReader& attributes) : conv_(attributes) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kInt32);
    const Dims y = conv_.output_shape(context, 1, context.input_count());
    context.set_shape(0, y);
    check_parameter(context, 2);
    check_parameter(context, 3, y[1]);
  }

  void compute(KernelContext& context) const override {
    conv_.convolve(centered(context.input(0), context.optional_input(2)),
                   centered(context.input(1), context.optional_input(3)), nullptr, context.output(),
                   context.pool());
  }

 private:
  Conv conv_;
};

class QLinearConv final : public Op {
 public:
  explicit QLinearConv(AttributeReader& attributes) : conv_(attributes) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(kYZero));
    const Dims y = conv_.output_shape(context, kWeights, kBias);
    context.set_shape(0, y);
    for (const size_t input : {kXScale, kXZero, kYScale, kYZero}) check_parameter(context, input);
    for (const size_t input : {kWeightsScale, kWeightsZero}) check_parameter(context, input, y[1]);
  }

  void compute(KernelContext& context) const override {
    Tensor sums(DType::kInt32, context.output().shape());
    conv_.convolve(centered(context.input(kX), &context.input(kXZero)),
                   centered(context.input(kWeights), &context.input(kWeightsZero)),
                   context.optional_input(kBias), sums, context.pool());
    dispatch<int8_t, uint8_t>(context.output().dtype(), [&]<class T>() { requantize<T>(sums, context); });
  }

 private:
  enum Input : uint8_t { kX, kXScale, kXZero, kWeights, kWeightsScale, kWeightsZero, kYScale, kYZero, kBias };

  template <class T>
  static void requantize(const Tensor& sums, KernelContext& context) {
    const AxisSplit split = split_at_axis(sums.shape(), 1);
    const std::span<const float> weight_scales = context.input(kWeightsScale).values<float>();
    const float zero = *context.input(kYZero).data<T>();
    const int32_t* in = sums.data<int32_t>();
    T* out = context.output().data<T>();
    for (int64_t plane = 0; plane < split.outer * split.length; ++plane) {
      const float scale = *context.input(kXScale).data<float>() *
                          weight_scales[plane % weight_scales.size()] / *context.input(kYScale).data<float>();
      for (int64_t i = 0; i < split.inner; ++i) {
        const float value = std::rint(static_cast<float>(*in++) * scale) + zero;
        *out++ = static_cast<T>(std::isnan(value) ? zero
                                                  : std::clamp<float>(value, std::numeric_limits<T>::min(),
                                                                      std::numeric_limits<T>::max()));
      }
    }
  }

  Conv conv_;
};

const OpRegistration kRegistration{{"ConvInteger", make_op<ConvInteger>},
                                   {"QLinearConv", make_op<QLinearConv>}};

}  // namespace
}  // namespace sardonyx
