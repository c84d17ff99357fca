#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

/// The exponential cannot overflow, so results may be as small as denormals.
SARDONYX_DEVICE float sigmoid(float x) {
  const float odds = exp2f(-kLog2E * fabsf(x));
  return (x < 0 ? odds : 1) * reciprocal(1 + odds);
}

/// The exact form, in half the instructions that erff takes.
SARDONYX_DEVICE float gelu(float x) {
  // A minimax fit of log2 of the normal distribution's tail, which leaves the result within 2e-8 before
  // rounding. It falls without end, so it needs no clamp.
  const float t = fabsf(x);
  float exponent = -2.3349437e-6F;
  exponent = exponent * t + 3.37377496e-5F;
  exponent = exponent * t - 1.61293516e-4F;
  exponent = exponent * t - 1.91704341e-4F;
  exponent = exponent * t + 7.12686637e-3F;
  exponent = exponent * t - 5.25336154e-2F;
  exponent = exponent * t - 0.459198296F;
  exponent = exponent * t - 1.151106F;
  const float tail = power_of_two(exponent * t - 1);
  return x * (x < 0 ? tail : 1 - tail);
}

/// Returns use(the activation's arithmetic), or false for a function without a case here. The host calls this
/// too, to learn which functions are activations.
template <class Use>
SARDONYX_DEVICE bool with_activation(const Activation& activation, const Use& use) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  switch (activation.opcode) {
    case Opcode::kCopy: return use([](float x) { return x; });
    case Opcode::kRelu: return use([](float x) { return x < 0 ? 0 : x; });
    case Opcode::kClamp: return use([=](float x) { return clamped(x, alpha, beta); });
    case Opcode::kElu: return use([=](float x) { return x < 0 ? alpha * expm1f(x) : x; });
    case Opcode::kGelu: return use([](float x) { return gelu(x); });
    case Opcode::kGeluTanh:
      return use([](float x) { return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x)); });
    case Opcode::kHardSigmoid: return use([=](float x) { return clamped(alpha * x + beta, 0.0F, 1.0F); });
    case Opcode::kHardSwish:
      return use([](float x) { return x * clamped(x * (1.0F / 6) + 0.5F, 0.0F, 1.0F); });
    case Opcode::kLeakyRelu: return use([=](float x) { return x < 0 ? alpha * x : x; });
    case Opcode::kSigmoid: return use([](float x) { return sigmoid(x); });
    case Opcode::kSwish: return use([=](float x) { return x * sigmoid(alpha * x); });
    case Opcode::kTanh: return use([](float x) { return tanhf(x); });
    default: return false;
  }
}

SARDONYX_DEVICE void activate(const Activation& activation, Pack<float>& values) {
  with_activation(activation, [&](const auto& arithmetic) {
    SARDONYX_UNROLLED for (float& value : values.items) value = arithmetic(value);
    return true;
  });
}

/// T is the input's type.
template <class T>
SARDONYX_DEVICE void run_activation(const ActivationJob& job) {
  constexpr int kMost = ActivationJob::kMostPacksOfThread;
  int64_t index = block_index() * block_size() * job.packs_of_thread + thread_index();
  const int64_t end = lesser_of(job.packs, index + int64_t{block_size()} * job.packs_of_thread);
  // All the loads are under way before the first is needed.
  Pack<T> queue[kMost]{};
  SARDONYX_UNROLLED for (int i = 0; i < kMost; ++i) {
    const int64_t at = index + int64_t{i} * block_size();
    if (at < end) queue[i] = static_cast<const Pack<T>*>(job.in.data)[at];
  }
  SARDONYX_ROLLED for (; index < end; index += block_size()) {
    Pack<float> values = cast_pack<float>(queue[0]);
    SARDONYX_UNROLLED for (int i = 1; i < kMost; ++i) queue[i - 1] = queue[i];
    activate(job.activation, values);
    store_pack(job.out, {index * kPack, 1, kPack, true}, values);
  }
}

}  // namespace sardonyx::gpu
