#include "ops/fused/integer_product.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/fused/channels_last.h"
#include "ops/nn/quantized_conv.h"

namespace sardonyx {

const Conv* IntegerProduct::conv() const {
  const auto* convolution = dynamic_cast<const ConvInteger*>(sums.get());
  return convolution ? &convolution->conv : nullptr;
}

void IntegerProduct::infer(ShapeContext& context) const {
  context.set_dtype(0, codes ? codes->dtype : context.has_input(kScales) ? DType::kFloat32 : DType::kInt32);
  std::vector<const Fact*> inputs(kBias);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = context.has_input(i) ? &context.input(i) : nullptr;
  if (const std::optional<Dims> shape = infer_outputs(*sums, inputs, 1).front().shape)
    context.set_shape(0, *shape);
}

void IntegerProduct::compute(KernelContext& context) const {
  std::vector<const Value*> inputs(kBias);
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = context.has_input(i) ? &context.input_value(i) : nullptr;
  Tensor totals = evaluate(*sums, inputs, 1, context.pool()).front().tensor();
  const AxisSplit split = split_at_axis(totals.shape(), conv() ? 1 : totals.rank() - 1);
  const auto channel_of = [&](int64_t index) { return index / split.inner % split.length; };
  auto* total = totals.data<int32_t>();
  if (const Tensor* bias = context.optional_input(kBias)) {
    for (int64_t i = 0; i < totals.size(); ++i)
      total[i] = static_cast<int32_t>(int64_t{total[i]} + bias->data<int32_t>()[channel_of(i)]);
  }
  if (!context.has_input(kScales)) return context.set_output(0, totals);

  const float input_scale = context.has_input(kInputScale) ? *context.input(kInputScale).data<float>() : 1;
  const auto* scales = context.input(kScales).data<float>();
  const Tensor* real_bias = context.optional_input(kRealBias);
  Tensor reals(DType::kFloat32, totals.shape());
  for (int64_t i = 0; i < totals.size(); ++i) {
    float value = static_cast<float>(total[i]) * (input_scale * scales[channel_of(i)]);
    if (real_bias) value += real_bias->data<float>()[channel_of(i)];
    if (codes) {
      value =
          std::fmax(std::rint(value) + static_cast<float>(codes->zero), static_cast<float>(codes->lowest));
      value = std::min(value, static_cast<float>(codes->highest));
    }
    reals.data<float>()[i] = value;
  }
  convert_into(reals, context.output());
}

const IntegerProduct* as_integer_product(const Op* op) {
  const auto* product = dynamic_cast<const IntegerProduct*>(op);
  return product ? product : channels_last<IntegerProduct>(op);
}

}  // namespace sardonyx
