#include "ops/nn/quantized_conv.h"

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/linear/quantized_formulas.h"
#include "ops/shape/transpose.h"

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

class QLinearConv final : public CompositeOp {
 public:
  explicit QLinearConv(AttributeReader& attributes)
      : is_channels_last_(!attributes.node().domain.empty() && attributes.get<bool>("channels_last", false)),
        conv_(attributes),
        attributes_(attributes.node().attributes) {
    std::erase_if(attributes_, [](const Attribute& attribute) { return attribute.name == "channels_last"; });
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(kYZero));
    if (is_channels_last_) return CompositeOp::infer(context);
    const Dims y = conv_.output_shape(context, kWeights, kBias);
    context.set_shape(0, y);
    for (const size_t input : {kXScale, kXZero, kYScale, kYZero}) check_parameter(context, input);
    for (const size_t input : {kWeightsScale, kWeightsZero}) check_parameter(context, input, y[1]);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const size_t rank = inputs.shape(kWeights).size();
    require(rank > 2, "the weights must have spatial axes, but their shape is {}", inputs.shape(kWeights));
    Ints along_channels(rank - 1, 1);
    along_channels[0] = -1;
    Wire* x = is_channels_last_ ? builder.transpose(inputs[kX], to_channels_first(rank)) : inputs[kX];
    Wire* sums =
        builder.add("ConvInteger", {x, inputs[kWeights], inputs[kXZero], inputs[kWeightsZero]}, attributes_);
    if (inputs.optional(kBias))
      sums = formula::plus(builder, sums, builder.reshape(inputs[kBias], along_channels));
    Wire* scale = builder.add("Mul", {builder.reshape(inputs[kXScale], {}),
                                      builder.reshape(inputs[kWeightsScale], along_channels)});
    Wire* y = formula::requantized(builder, sums, scale, inputs[kYScale], inputs[kYZero]);
    return {is_channels_last_ ? builder.transpose(y, to_channels_last(rank)) : y};
  }

 private:
  enum Input : uint8_t { kX, kXScale, kXZero, kWeights, kWeightsScale, kWeightsZero, kYScale, kYZero, kBias };

  bool is_channels_last_;
  Conv conv_;
  Attributes attributes_;
};

const OpRegistration kRegistration{
    {"ConvInteger", make_op<ConvInteger>, {PrecisionRole::kKept}},
    {"QLinearConv",
     make_op<QLinearConv>,
     {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAllButFirst}},
    {"QLinearConv", make_op<QLinearConv>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace

void ConvInteger::infer(ShapeContext& context) const {
  context.set_dtype(0, DType::kInt32);
  const Dims y = conv.output_shape(context, 1, context.input_count());
  context.set_shape(0, y);
  check_parameter(context, 2);
  check_parameter(context, 3, y[1]);
}

void ConvInteger::compute(KernelContext& context) const {
  conv.convolve(centered(context.input(0), context.optional_input(2)),
                centered(context.input(1), context.optional_input(3)), nullptr, context.output(),
                context.pool());
}

}  // namespace sardonyx
