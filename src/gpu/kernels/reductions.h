#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

SARDONYX_DEVICE void run(const SoftmaxJob& job) {
  const int64_t first = block_index() / job.inner * job.length * job.inner + block_index() % job.inner;
  const auto each = [&](const auto& body) {
    for (int64_t i = thread_index(); i < job.length; i += block_size())
      body(first + i * job.inner, load(job.in, first + i * job.inner));
  };
  float greatest = -kInfinity;
  each([&](int64_t, float x) { greatest = fmaxf(greatest, x); });
  greatest = over_block(greatest, [](float a, float b) { return fmaxf(a, b); });
  // The sum is kept without the 1 that the greatest element adds, beside which small terms would be lost.
  float lesser = 0;
  float ties = 0;
  each([&](int64_t, float x) {
    const float shifted = x - greatest;
    ties += shifted == 0 ? 1 : 0;
    lesser += shifted == 0 ? 0 : expf(shifted);
  });
  lesser = sum_over_block(lesser);
  lesser += sum_over_block(ties) - 1;
  const float total = 1 + lesser;
  const float logarithm = log1pf(lesser);
  each([&](int64_t at, float x) {
    store(job.out, at, job.is_logarithmic ? x - greatest - logarithm : expf(x - greatest) / total);
  });
}

SARDONYX_DEVICE void run(const GroupNormJob& job) {
  const int64_t count = job.group_channels * job.pixels;
  const int64_t first = block_index() * count;
  const float pivot = load(job.in, first);
  const auto average = [&](const auto& term) {
    float sum = 0;
    for (int64_t i = thread_index(); i < count; i += block_size())
      sum += term(load(job.in, first + i) - pivot);
    return sum_over_block(sum) / static_cast<float>(count);
  };
  const float mean = average([](float x) { return x; });
  const float factor = 1 / sqrtf(average([&](float x) { return (x - mean) * (x - mean); }) + job.epsilon);
  for (int64_t i = thread_index(); i < count; i += block_size()) {
    const int64_t channel = block_index() % job.groups * job.group_channels + i / job.pixels;
    const float normal = (load(job.in, first + i) - pivot - mean) * factor;
    store(job.out, first + i, normal * load(job.scale, channel) + load(job.bias, channel));
  }
}

/// It needs a float of shared memory for each thread, and a power of two of threads.
SARDONYX_DEVICE void run(const ReduceJob& job) {
  using Function = ReduceJob::Function;
  const auto combine = [&](float a, float b) {
    return job.function == Function::kMax   ? greater_of(a, b)
           : job.function == Function::kMin ? lesser_of(a, b)
                                            : a + b;
  };
  const int thread = thread_index();
  const int64_t output = block_index() * job.width + thread % job.width;
  float result = job.function == Function::kMax ? -kInfinity : job.function == Function::kMin ? kInfinity : 0;
  if (output < job.outputs) {
    const int64_t first = offset_at(output, job.kept, job.kept_strides);
    for (int64_t term = thread / job.width; term < job.terms; term += block_size() / job.width) {
      const float x = load(job.in, first + offset_at(term, job.reduced, job.reduced_strides));
      result = combine(result, job.function == Function::kSumOfSquares      ? x * x
                               : job.function == Function::kSumOfMagnitudes ? fabsf(x)
                                                                            : x);
    }
  }
  auto* partial = static_cast<float*>(shared_memory());
  partial[thread] = result;
  for (int half = block_size() / 2; half >= job.width; half /= 2) {
    sync_block();
    if (thread < half) partial[thread] = combine(partial[thread], partial[thread + half]);
  }
  if (thread >= job.width || output >= job.outputs) return;
  result = partial[thread] / job.divisor;
  store(job.out, output, job.takes_root ? sqrtf(result) : result);
}

}  // namespace sardonyx::gpu
