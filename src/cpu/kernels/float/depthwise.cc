#include "cpu/kernels/depthwise_rows.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

struct Floats {
  using Element = float;

  template <class Access>
  HWY_INLINE static Vec load(const float* from, Access access) {
    return access.load(from);
  }
  HWY_INLINE static void add_product(Vec& sum, Vec input, Vec weight) { accumulate(sum, input, weight); }
};

void depthwise_row(const DepthwiseRow& job) { depthwise_row_of(Floats{}, job); }

template <int kVectors, class Access>
HWY_INLINE void pool_vectors(const PoolSegment& job, int64_t offset, float* out, Access access) {
  Vec results[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
      access.load(job.taps[0] + offset + v * kLanes);
  for (int64_t tap = 1; tap < job.tap_count; ++tap) {
    const float* in = job.taps[tap] + offset;
    if (job.is_max) {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
          greater_of(results[v], access.load(in + v * kLanes));
    } else {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] += access.load(in + v * kLanes);
    }
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
      access.store(job.is_max ? results[v] : results[v] / splat(job.divisor), out + v * kLanes);
}

void pool_segment(const PoolSegment& given) {
  constexpr int kVectors = 4;
  const PoolSegment job = given;
  for (int64_t pixel = 0; pixel < job.pixels; ++pixel) {
    const int64_t offset = pixel * job.input_step;
    float* out = job.out + pixel * job.out_pitch;
    int64_t done = 0;
    for (; done + kVectors * kLanes <= job.channels; done += kVectors * kLanes)
      pool_vectors<kVectors>(job, offset + done, out + done, Whole{});
    for_vectors(
        job.channels,
        [&](int64_t i, auto access) SARDONYX_LAMBDA { pool_vectors<1>(job, offset + i, out + i, access); },
        done);
  }
}

}  // namespace

void add_depthwise_kernels(Kernels& table) {
  table.depthwise_row = depthwise_row;
  table.pool_segment = pool_segment;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
