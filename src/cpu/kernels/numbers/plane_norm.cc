#include "cpu/kernels/numbers/folds.h"
#include "cpu/kernels/numbers/parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

bool normalize_planes(const PlaneGroup& given) {
  const PlaneGroup job = given;
  const int64_t length = job.planes * job.pixels;
  const auto count = static_cast<float>(length);
  const Vec mean = splat(fold_elements<Sum<float>>(job.in, length) / count);
  const auto centred = [&](int64_t i, auto access) SARDONYX_LAMBDA { return access.load(job.in + i) - mean; };

  // What the rounding of a long sum left of the mean would be magnified in a nearly flat channel.
  Vec residues = zero();
  Vec squares = zero();
  constexpr int64_t kRound = kFoldChains * kLanes;
  int64_t done = 0;
  while (done + kRound <= length) {
    Vec sums[kFoldChains];
    Vec square_sums[kFoldChains];
    SARDONYX_UNROLL for (int c = 0; c < kFoldChains; ++c) sums[c] = square_sums[c] = zero();
    for (int64_t round = 0; round < kFoldBlock && done + kRound <= length; ++round, done += kRound) {
      SARDONYX_UNROLL for (int c = 0; c < kFoldChains; ++c) {
        const Vec x = centred(done + c * kLanes, Whole{});
        sums[c] += x;
        square_sums[c] = hn::MulAdd(x, x, square_sums[c]);
      }
    }
    residues += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    squares += (square_sums[0] + square_sums[1]) + (square_sums[2] + square_sums[3]);
  }
  const auto include = [&](int64_t i, auto access) SARDONYX_LAMBDA {
    const Vec x = access.fill_rest(centred(i, access), zero());
    residues += x;
    squares = hn::MulAdd(x, x, squares);
  };
  for_vectors(length, include, done);
  const float residue = Sum<float>::across_lanes(residues) / count;
  const float spread = Sum<float>::across_lanes(squares) / count - residue * residue;
  const float variance = (spread < 0 ? 0 : spread) + job.epsilon;
  if (!(spread > -kInfinity) || !is_safe_variance(variance)) return false;

  const float deviation = __builtin_sqrtf(variance);
  for (int64_t plane = 0, first = 0; plane < job.planes; ++plane, first += job.pixels) {
    const float factor = job.scale[plane] / deviation;
    const Vec shift = splat(job.bias[plane] - residue * factor);
    for_vectors(job.pixels, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      access.store(centred(first + i, access) * splat(factor) + shift, job.out + first + i);
    });
  }
  return true;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
