#pragma once

#include "gpu/kernels/lines.h"

namespace sardonyx::gpu {

template <class T, bool kIsPacked>
SARDONYX_DEVICE void run_softmax(const SoftmaxJob& job) {
  LineShare<T, kIsPacked> share(job.lines);
  float greatest = -kInfinity;
  share.for_each(job.in, [&](float x) { greatest = fmaxf(greatest, x); });
  greatest = share.combined(greatest, [](float a, float b) { return fmaxf(a, b); });
  // The sum is kept without the 1 that the greatest element adds, beside which small terms would be lost.
  float lesser = 0;
  float ties = 0;
  share.for_each(job.in, [&](float x) {
    const float shifted = x - greatest;
    const float weight = expf(shifted);
    ties += shifted == 0 ? 1 : 0;
    lesser += shifted == 0 ? 0 : weight;
  });
  lesser = share.summed(lesser);
  lesser += share.summed(ties) - 1;
  if (job.is_logarithmic) {
    const float logarithm = log1pf(lesser);
    share.transform(job.in, job.out, [&](float x) { return x - greatest - logarithm; });
  } else {
    const float factor = 1 / (1 + lesser);
    share.transform(job.in, job.out, [&](float x) { return expf(x - greatest) * factor; });
  }
}

/// Differences from one element keep a large common offset out of the rounding.
template <class T>
SARDONYX_DEVICE float pivot_of(const GroupNormJob& job, int64_t group) {
  return cast_to<float>(static_cast<const T*>(job.in.data)[group * job.groups.length]);
}

template <class T, bool kIsPacked>
SARDONYX_DEVICE void measure_groups(const GroupNormJob& job) {
  LineShare<T, kIsPacked> share(job.groups);
  const float pivot = pivot_of<T>(job, share.line());
  float sum = 0;
  share.for_each(job.in, [&](float x) { sum += x - pivot; });
  const float mean = share.summed(sum) / static_cast<float>(share.length());
  float squares = 0;
  share.for_each(job.in, [&](float x) { squares += (x - pivot - mean) * (x - pivot - mean); });
  squares = share.summed(squares);
  if (share.lane() == 0 && share.length() > 0)
    job.moments[quotient(global_index(), job.groups.threads_divisor)] = {mean, squares};
}

template <class T, bool kIsPacked>
SARDONYX_DEVICE void normalize_planes(const GroupNormJob& job) {
  using Moments = GroupNormJob::Moments;
  LineShare<T, kIsPacked> share(job.planes);
  const Lines& groups = job.groups;
  const int64_t group = quotient(share.line(), job.group_channels);
  const float pivot = pivot_of<T>(job, group);
  int64_t plane = share.line();
  const int64_t channel = take_digit(plane, job.channels);
  const float scale = load(job.scale, channel);
  const float bias = load(job.bias, channel);
  const auto average = [&](const auto& term) {
    float sum = 0;
    SARDONYX_ROLLED for (int64_t part = share.lane(); part < groups.parts.value; part += job.planes.threads) {
      const int64_t count = lesser_of(groups.part_length, groups.length - part * groups.part_length);
      sum += term(job.moments[group * groups.parts.value + part], static_cast<float>(count));
    }
    return share.summed(sum) / static_cast<float>(groups.length);
  };
  const float mean = average([](Moments part, float count) { return part.mean * count; });
  const float variance = average([&](Moments part, float count) {
    return part.squared_deviations + (part.mean - mean) * (part.mean - mean) * count;
  });
  const float factor = 1 / sqrtf(variance + job.epsilon);
  share.transform(job.in, job.out, [&](float x) { return (x - pivot - mean) * factor * scale + bias; });
}

/// Calls body(the result of no terms, what an element contributes, how two results combine).
template <class Body>
SARDONYX_DEVICE void with_reduction(ReduceJob::Function function, const Body& body) {
  using Function = ReduceJob::Function;
  const auto itself = [](float x) { return x; };
  const auto add = [](float a, float b) { return a + b; };
  const auto magnitude = [](float x) { return fabsf(x); };
  const auto square = [](float x) { return x * x; };
  switch (function) {
    case Function::kSum: return body(0, itself, add);
    case Function::kSumOfMagnitudes: return body(0, magnitude, add);
    case Function::kSumOfSquares: return body(0, square, add);
    case Function::kMax: return body(-kInfinity, itself, [](float a, float b) { return greater_of(a, b); });
    case Function::kMin: return body(kInfinity, itself, [](float a, float b) { return lesser_of(a, b); });
  }
}

/// It needs an item of floats in shared memory for each thread, and a power of two of threads.
template <class T, int kCount>
SARDONYX_DEVICE void run_reduce(const ReduceJob& job) {
  using Item = Pack<float, kCount>;
  constexpr int kAtOnce = 4;
  const int thread = thread_index();
  const int threads = job.threads_of_sum;
  const int width = block_size() / threads;
  const int lane = job.sums_rows ? thread & (threads - 1) : thread / width;
  const int64_t sum = block_index() * width + (job.sums_rows ? thread / threads : thread & (width - 1));
  int64_t part = sum;
  const int64_t output = take_digit(part, job.outputs);
  const auto* in =
      static_cast<const Pack<T, kCount>*>(job.in.data) + offset_at(output, job.kept, job.kept_strides);
  const int64_t end = sum < job.sums ? lesser_of((part + 1) * job.part_terms, job.terms) : 0;
  const bool packs_outputs = job.packing == ReduceJob::Packing::kOutputs;

  Item result;
  with_reduction(job.function, [&](float identity, const auto& contribution, const auto& combine) {
    SARDONYX_UNROLLED for (float& value : result.items) value = identity;
    SARDONYX_ROLLED for (int64_t first = part * job.part_terms + lane; first < end;
                         first += int64_t{kAtOnce} * threads) {
      Pack<T, kCount> terms[kAtOnce]{};
      SARDONYX_UNROLLED for (int64_t at = 0; at < kAtOnce; ++at) {
        if (first + at * threads < end)
          terms[at] = in[offset_at(first + at * threads, job.reduced, job.reduced_strides)];
      }
      SARDONYX_UNROLLED for (int64_t at = 0; at < kAtOnce; ++at) {
        if (first + at * threads >= end) break;
        SARDONYX_UNROLLED for (int i = 0; i < kCount; ++i) {
          result.items[i] = combine(result.items[i], contribution(cast_to<float>(terms[at].items[i])));
        }
      }
    }
    auto* partial = static_cast<Item*>(shared_memory());
    SARDONYX_ROLLED for (int half = threads / 2; half > 0; half /= 2) {
      if (lane >= half && lane < 2 * half) partial[thread] = result;
      sync_block();
      if (lane >= half) continue;
      const Item other = partial[thread + half * (job.sums_rows ? 1 : width)];
      SARDONYX_UNROLLED for (int i = 0; i < kCount; ++i) result.items[i] =
          combine(result.items[i], other.items[i]);
    }
    if (packs_outputs) return;
    SARDONYX_UNROLLED for (int i = 1; i < kCount; ++i) result.items[0] =
        combine(result.items[0], result.items[i]);
  });
  if (lane != 0 || sum >= job.sums) return;
  const auto finished = [&](float x) { return job.takes_root ? sqrtf(x / job.divisor) : x / job.divisor; };
  if constexpr (kCount == kPack) {
    if (packs_outputs) {
      SARDONYX_UNROLLED for (float& value : result.items) value = finished(value);
      return store_pack(job.out, {sum * kPack, 1, kPack, true}, result);
    }
  }
  store(job.out, sum, finished(result.items[0]));
}

}  // namespace sardonyx::gpu
