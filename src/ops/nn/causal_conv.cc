#include "ops/nn/causal_conv.h"

#include <algorithm>
#include <cmath>

#include "base/short_vector.h"
#include "ops/core/registry.h"
#include "ops/nn/conv.h"

namespace sardonyx {
namespace {

/// The samples of one channel: those carried over from the last call, and then the new ones.
struct Signal {
  float operator[](int64_t time) const { return time < history ? past[time] : present[time - history]; }

  const float* past;
  int64_t history;
  const float* present;
  int64_t length;
};

void convolve_signal(const Signal& signal, std::span<const float> weights, int64_t dilation, float bias,
                     float* y) {
  int64_t time = 0;
  const auto convolve_singly = [&](int64_t end) {
    for (; time < end; ++time) {
      float sum = 0;
      for (int64_t tap = 0; tap < std::ssize(weights); ++tap)
        sum += weights[tap] * signal[time + tap * dilation];
      y[time] = sum + bias;
    }
  };
  convolve_singly(std::min(signal.history, signal.length));
  for (; time + kShortLanes<float> <= signal.length; time += kShortLanes<float>) {
    const float* window = signal.present + (time - signal.history);
    ShortVector<float> sums{};
    for (int64_t tap = 0; tap < std::ssize(weights); ++tap)
      sums += weights[tap] * load_short(window + tap * dilation);
    store_short(sums + bias, y + time);
  }
  convolve_singly(signal.length);
}

const OpRegistration kRegistration{{"CausalConvWithState", make_op<CausalConv>, {PrecisionRole::kKept}}};

}  // namespace

CausalConv::CausalConv(AttributeReader& attributes)
    : dilation_(attributes.get<int64_t>("dilation", 1)),
      applies_silu_(
          attributes.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) {
  require(dilation_ >= 1, "the attribute 'dilation' is {}, but must be positive", dilation_);
}

void CausalConv::infer(ShapeContext& context) const {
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

void CausalConv::compute(KernelContext& context) const {
  const auto silu = [](float* values, int64_t count) {
    for (float& value : std::span(values, count)) value /= 1 + std::exp(-value);
  };
  compute_with(silu, context);
}

void CausalConv::compute_with(Silu silu, KernelContext& context) const {
  const Tensor& x = context.input(0);
  const int64_t channels = x.dim(1);
  const int64_t length = x.dim(2);
  const int64_t kernel = context.input(1).dim(2);
  const int64_t history = (kernel - 1) * dilation_;
  const float* present = x.data<float>();
  const float* weights = context.input(1).data<float>();
  const float* biases = context.has_input(2) ? context.input(2).data<float>() : nullptr;
  const float* past = context.has_input(3) ? context.input(3).data<float>() : nullptr;
  const std::vector<float> silence(past ? 0 : history);
  float* y = context.has_output(0) ? context.output().data<float>() : nullptr;
  float* carried = context.has_output(1) ? context.output(1).data<float>() : nullptr;
  context.pool().for_ranges(
      x.dim(0) * channels, (length + 4) * (kernel + 4), [&](int64_t begin, int64_t end) {
        int64_t channel = begin % channels;
        for (int64_t row = begin; row < end; ++row) {
          const Signal signal{.past = past ? past + row * history : silence.data(),
                              .history = history,
                              .present = present + row * length,
                              .length = length};
          if (y) {
            convolve_signal(signal, {weights + channel * kernel, static_cast<size_t>(kernel)}, dilation_,
                            biases ? biases[channel] : 0, y + row * length);
          }
          for (int64_t i = 0; carried && i < history; ++i) carried[row * history + i] = signal[length + i];
          if (++channel == channels) channel = 0;
        }
        if (y && applies_silu_ && length > 0) silu(y + begin * length, (end - begin) * length);
      });
}

}  // namespace sardonyx
