#include "cpu/quantized/integer_layer.h"

#include "base/convert.h"

namespace sardonyx::cpu {

using enum IntegerProduct::Input;

IntegerLayer::IntegerLayer(const Lowering& lowering, const IntegerProduct& integer_product)
    : product(integer_product),
      epilogue(lowering, Epilogue::MainOp{}),
      offsets_(lowering.weights(kWeights)->dim(product.conv() ? 0 : 1)) {
  if (const Tensor* bias = lowering.weights(kBias))
    std::ranges::copy(bias->values<int32_t>(), offsets_.begin());
}

Requantization IntegerLayer::requantization(const KernelContext& context,
                                            const Epilogue::Bound& bound) const {
  const auto optional_floats = [&](size_t input) {
    return context.has_input(input) ? floats(context, input) : nullptr;
  };
  Requantization job{.offsets = offsets_.data(),
                     .scales = optional_floats(kScales),
                     .input_scale = context.has_input(kInputScale) ? *floats(context, kInputScale) : 1,
                     .bias = optional_floats(kRealBias)};
  if (const std::optional<IntegerProduct::Codes>& codes = product.codes) {
    job.codes = bound.code_destination(context);
    job.rounding = {.zero = codes->zero, .lowest = codes->lowest, .highest = codes->highest};
  } else {
    job.reals = bound.destination(context);
  }
  return job;
}

Ints weight_zeros_of(const Lowering& lowering, int64_t filters) {
  const Tensor* zeros = lowering.weights(kWeightZeros);
  return zeros ? to_ints(*zeros) : Ints(filters);
}

Window window_of(const Conv& conv, const StepShapes& shapes) {
  const Shape input = shapes.input(kInput);
  const Shape weights = shapes.input(kWeights);
  return conv.window.resolve(std::span(input).subspan(1, input.size() - 2), spatial_axes(weights));
}

}  // namespace sardonyx::cpu
