#include "cpu/kernels/first_lanes.h"
#include "cpu/kernels/float/vector_math.h"
#include "cpu/kernels/numbers/folds.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// For a row whose sums overflow or underflow float32.
HWY_NOINLINE void normalize_in_double(const Normalization& job, int64_t row, const float* in, int64_t length,
                                      float* out) {
  const auto count = static_cast<double>(length);
  double mean = 0;
  for (int64_t i = 0; i < length && job.subtracts_mean; ++i) mean += in[i];
  mean /= count;
  double squares = 0;
  for (int64_t i = 0; i < length; ++i) squares += (in[i] - mean) * (in[i] - mean);
  const double factor = 1 / __builtin_sqrt(squares / count + job.epsilon);
  if (job.means) job.means[row] = static_cast<float>(mean);
  if (job.factors) job.factors[row] = static_cast<float>(factor);
  for (int64_t i = 0; i < length; ++i)
    out[i] = static_cast<float>((in[i] - mean) * factor * job.scale[i] + (job.bias ? job.bias[i] : 0));
}

void normalize_rows(const Normalization& given, const float* in, int64_t rows, int64_t length, float* out) {
  const Normalization job = given;
  const auto count = static_cast<float>(length);
  for (int64_t row = 0; row < rows; ++row, in += length, out += length) {
    Vec mean = zero();
    if (job.subtracts_mean) {
      // Summing differences from one element keeps a large common offset out of the rounding.
      const Vec pivot = splat(in[0]);
      mean = pivot +
             splat(fold_row<Sum<float>>(length, [&](int64_t i, auto access)
                                                    SARDONYX_LAMBDA { return access.load(in + i) - pivot; }) /
                   count);
    }
    const auto centred = [&](int64_t i, auto access) SARDONYX_LAMBDA { return access.load(in + i) - mean; };
    const float variance = fold_row<SumOfSquares<float>>(length, centred) / count;
    if (!is_safe_variance(variance + job.epsilon)) {
      normalize_in_double(job, row, in, length, out);
      continue;
    }
    const Vec factor = splat(1 / __builtin_sqrtf(variance + job.epsilon));
    if (job.means) job.means[row] = hn::GetLane(mean);
    if (job.factors) job.factors[row] = hn::GetLane(factor);
    for_vectors(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      const Vec bias = job.bias ? access.load(job.bias + i) : zero();
      access.store(hn::MulAdd(centred(i, access) * factor, access.load(job.scale + i), bias), out + i);
    });
  }
}

HWY_INLINE hn::Mask<Tag> load_flags(const bool* flags, WholeOf<float> /*access*/) {
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(flags));
  return hn::RebindMask(Tag(), hn::PromoteTo(IntTag(), bytes) > hn::Zero(IntTag()));
}

HWY_INLINE hn::Mask<Tag> load_flags(const bool* flags, PartOf<float> access) {
  bool padded[kLanes] = {};
  std::memcpy(padded, flags, access.count);
  return load_flags(padded, WholeOf<float>{});
}

Exponentials exponentiate(const Scores& given, const float* in, int64_t length, float* out) {
  const Scores scores = given;
  // A partial vector is slow to store and load again.
  Vec rest = zero();
  const float greatest = fold_row<Greatest<float>>(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    Vec x = access.load(in + i) * splat(scores.scale);
    if (scores.keep != nullptr)
      x = hn::IfThenElse(load_flags(scores.keep + i, access), x, splat(scores.fill));
    if (scores.bias) x += access.load(scores.bias + i);
    if constexpr (std::is_same_v<decltype(access), WholeOf<float>>) {
      access.store(x, out + i);
    } else {
      rest = x;
    }
    return x;
  });
  const float sum = fold_row<Sum<float>>(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    if constexpr (std::is_same_v<decltype(access), WholeOf<float>>) {
      const Vec power = exp_bounded(access.load(out + i) - splat(greatest));
      access.store(power, out + i);
      return power;
    } else {
      const Vec power = exp_bounded(rest - splat(greatest));
      store_first_lanes(power, Tag(), out + i, static_cast<int64_t>(access.count));
      return power;
    }
  });
  return {greatest, sum};
}

}  // namespace

void add_reduction_kernels(Kernels& table) {
  table.normalize_rows = normalize_rows;
  table.exponentiate = exponentiate;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
