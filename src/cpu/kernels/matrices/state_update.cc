#include "cpu/kernels/matrices/matrices.h"
#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// The columns of a state do not depend on one another, so a band of them keeps its sums in registers.
template <int kVectors, class Access>
HWY_INLINE void update_band(const StateUpdate& job, int64_t column, Access access) {
  float* state = job.state + column;
  Vec added[kVectors];
  Vec sums[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
    added[v] = access.load(job.value + column + v * kLanes);
    sums[v] = zero();
  }
  if (job.rate) {
    for (int64_t row = 0; row < job.key_features; ++row) {
      const Vec decay = splat(job.decay[row]);
      const Vec key = splat(job.key[row]);
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
          hn::MulAdd(key, decay * access.load(state + row * job.value_features + v * kLanes), sums[v]);
    }
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      added[v] = splat(*job.rate) * (added[v] - sums[v]);
      sums[v] = zero();
    }
  }
  for (int64_t row = 0; row < job.key_features; ++row) {
    const Vec decay = splat(job.decay[row]);
    const Vec key = splat(job.key[row]);
    const Vec query = splat(job.query[row]);
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t place = row * job.value_features + v * kLanes;
      const Vec updated = hn::MulAdd(key, added[v], decay * access.load(state + place));
      access.store(updated, state + place);
      sums[v] = hn::MulAdd(query, updated, sums[v]);
    }
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
      access.store(sums[v] * splat(job.scale), job.output + column + v * kLanes);
}

}  // namespace

void update_state(const StateUpdate& given) {
  constexpr int kVectors = 4;
  const StateUpdate job = given;
  int64_t done = 0;
  for (; done + kVectors * kLanes <= job.value_features; done += kVectors * kLanes)
    update_band<kVectors>(job, done, Whole{});
  for_vectors(
      job.value_features, [&](int64_t i, auto access) SARDONYX_LAMBDA { update_band<1>(job, i, access); },
      done);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
