#include <algorithm>
#include <cmath>

#include "ops/core/registry.h"
#include "ops/nn/conv.h"

namespace sardonyx {
namespace {

/// A depthwise convolution over time that carries its last samples from call to call.
/// Inputs: X [batch, channels, length], weights [channels, 1, kernel], optional bias, optional history.
class CausalConvWithState final : public FloatOp {
 public:
  explicit CausalConvWithState(AttributeReader& attributes)
      : dilation_(attributes.get<int64_t>("dilation", 1)),
        applies_silu_(
            attributes.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) {
    require(dilation_ >= 1, "the attribute 'dilation' is {}, but must be positive", dilation_);
  }

  void infer(ShapeContext& context) const override {
    const Dims x = context.shape_of_rank(0, 3);
    const Dims weights = context.shape_of_rank(1, 3);
    require(may_equal(weights[0], x[1]) && may_equal(weights[1], 1) && weights[2] != 0,
            "the weights must have the shape [{}, 1, kernel], with a kernel of at least 1", x[1]);
    check_bias(context, 2, x[1]);
    const Dims state{x[0], x[1], (weights[2] - 1) * dilation_};
    require(state[2].is_known() || !weights[2].is_known(), "the dilated kernel is too long");
    require(!context.has_input(3) || may_equal(context.shape_of_rank(3, 3), state),
            "the past state must have the shape {}", state);
    context.set_shape(0, x);
    context.set_shape(1, state);
  }

  void compute(KernelContext& context) const override {
    const Tensor& x = context.input(0);
    const int64_t channels = x.dim(1);
    const int64_t length = x.dim(2);
    const int64_t kernel = context.input(1).dim(2);
    const int64_t history = (kernel - 1) * dilation_;
    context.pool().for_ranges(x.dim(0) * channels, length * (kernel + 16), [&](int64_t begin, int64_t end) {
      std::vector<float> samples(history + length);
      for (int64_t row = begin; row < end; ++row) {
        if (context.has_input(3))
          std::copy_n(context.input(3).data<float>() + row * history, history, samples.data());
        std::copy_n(x.data<float>() + row * length, length, samples.data() + history);
        const float* weights = context.input(1).data<float>() + row % channels * kernel;
        const float bias = context.has_input(2) ? context.input(2).data<float>()[row % channels] : 0;
        float* y = context.output().data<float>() + row * length;
        for (int64_t time = 0; time < length; ++time) {
          float sum = 0;
          for (int64_t tap = 0; tap < kernel; ++tap) sum += weights[tap] * samples[time + tap * dilation_];
          sum += bias;
          y[time] = applies_silu_ ? sum / (1 + std::exp(-sum)) : sum;
        }
        if (context.has_output(1))
          std::copy_n(samples.data() + length, history, context.output(1).data<float>() + row * history);
      }
    });
  }

 private:
  int64_t dilation_;
  bool applies_silu_;
};

const OpRegistration kRegistration{
    {"CausalConvWithState", make_op<CausalConvWithState>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
