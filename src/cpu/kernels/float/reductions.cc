#include "cpu/kernels/float/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

// Independent chains that hide the latency of an addition.
constexpr int kChains = 4;
// A long sum is the sum of blocks of this many terms, so that its rounding error grows slowly.
constexpr int64_t kBlock = 128;

template <Reduction kKind>
struct Reducer {
  HWY_INLINE static Vec start() {
    return splat(kKind == Reduction::kMax ? -kInfinity : kKind == Reduction::kMin ? kInfinity : 0);
  }
  HWY_INLINE static Vec join(Vec a, Vec b) {
    return kKind == Reduction::kMax ? greater_of(a, b) : kKind == Reduction::kMin ? lesser_of(a, b) : a + b;
  }
  HWY_INLINE static Vec take(Vec result, Vec x) {
    return kKind == Reduction::kSumOfSquares ? hn::MulAdd(x, x, result) : join(result, x);
  }
  HWY_INLINE static float across_lanes(Vec v) {
    if (kKind != Reduction::kMax && kKind != Reduction::kMin) return sum_of_lanes(v);
    if (!hn::AllFalse(Tag(), hn::IsNaN(v))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kKind == Reduction::kMax ? hn::MaxOfLanes(Tag(), v) : hn::MinOfLanes(Tag(), v));
  }
};

/// Reduces the vectors that value(offset, access) gives for a row.
template <Reduction kKind, class Source>
HWY_INLINE float reduce_row(int64_t length, const Source& value) {
  using R = Reducer<kKind>;
  constexpr int64_t kRound = kChains * kLanes;
  Vec total = R::start();
  int64_t done = 0;
  while (done + kRound <= length) {
    Vec chains[kChains] = {R::start(), R::start(), R::start(), R::start()};
    for (int64_t round = 0; round < kBlock && done + kRound <= length; ++round, done += kRound) {
      SARDONYX_UNROLL for (int c = 0; c < kChains; ++c) chains[c] =
          R::take(chains[c], value(done + c * kLanes, Whole{}));
    }
    total = R::join(total, R::join(R::join(chains[0], chains[1]), R::join(chains[2], chains[3])));
  }
  for_vectors(
      length,
      [&](int64_t i, auto access)
          SARDONYX_LAMBDA { total = R::take(total, access.fill_rest(value(i, access), R::start())); },
      done);
  return R::across_lanes(total);
}

template <Reduction kKind>
void reduce_rows_by(const float* in, int64_t rows, int64_t length, float divisor, float* out) {
  for (int64_t row = 0; row < rows; ++row, in += length) {
    const auto load = [&](int64_t i, auto access) SARDONYX_LAMBDA { return access.load(in + i); };
    out[row] = reduce_row<kKind>(length, load) / divisor;
  }
}

template <Reduction kKind, int kVectors, class Access>
HWY_INLINE void reduce_band(const float* in, int64_t pitch, int64_t rows, float* out, Access access) {
  using R = Reducer<kKind>;
  Vec results[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] = R::start();
  for (int64_t row = 0; row < rows; ++row) {
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
        R::take(results[v], access.load(in + row * pitch + v * kLanes));
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
      access.store(R::join(access.load(out + v * kLanes), results[v]), out + v * kLanes);
}

template <Reduction kKind>
void reduce_columns_by(const float* in, int64_t pitch, int64_t rows, int64_t columns, float divisor,
                       float* out) {
  for_vectors(columns, [&](int64_t i, auto access)
                           SARDONYX_LAMBDA { access.store(Reducer<kKind>::start(), out + i); });
  for (int64_t first = 0; first < rows; first += kBlock, in += kBlock * pitch) {
    const int64_t count = rows - first < kBlock ? rows - first : kBlock;
    int64_t done = 0;
    for (; done + kChains * kLanes <= columns; done += kChains * kLanes)
      reduce_band<kKind, kChains>(in + done, pitch, count, out + done, Whole{});
    for_vectors(
        columns,
        [&](int64_t i, auto access)
            SARDONYX_LAMBDA { reduce_band<kKind, 1>(in + i, pitch, count, out + i, access); },
        done);
  }
  for_vectors(columns, [&](int64_t i, auto access)
                           SARDONYX_LAMBDA { access.store(access.load(out + i) / splat(divisor), out + i); });
}

void reduce_rows(Reduction kind, const float* in, int64_t rows, int64_t length, float divisor, float* out) {
  switch (kind) {
    case Reduction::kSum: return reduce_rows_by<Reduction::kSum>(in, rows, length, divisor, out);
    case Reduction::kSumOfSquares:
      return reduce_rows_by<Reduction::kSumOfSquares>(in, rows, length, divisor, out);
    case Reduction::kMax: return reduce_rows_by<Reduction::kMax>(in, rows, length, divisor, out);
    case Reduction::kMin: return reduce_rows_by<Reduction::kMin>(in, rows, length, divisor, out);
  }
}

void reduce_columns(Reduction kind, const float* in, int64_t pitch, int64_t rows, int64_t columns,
                    float divisor, float* out) {
  switch (kind) {
    case Reduction::kSum: return reduce_columns_by<Reduction::kSum>(in, pitch, rows, columns, divisor, out);
    case Reduction::kSumOfSquares:
      return reduce_columns_by<Reduction::kSumOfSquares>(in, pitch, rows, columns, divisor, out);
    case Reduction::kMax: return reduce_columns_by<Reduction::kMax>(in, pitch, rows, columns, divisor, out);
    case Reduction::kMin: return reduce_columns_by<Reduction::kMin>(in, pitch, rows, columns, divisor, out);
  }
}

/// For a row whose sums overflow or underflow float32.
HWY_NOINLINE void normalize_in_double(const Normalization& job, const float* in, int64_t length, float* out) {
  const auto count = static_cast<double>(length);
  double mean = 0;
  for (int64_t i = 0; i < length && job.subtracts_mean; ++i) mean += in[i];
  mean /= count;
  double squares = 0;
  for (int64_t i = 0; i < length; ++i) squares += (in[i] - mean) * (in[i] - mean);
  const double factor = 1 / __builtin_sqrt(squares / count + job.epsilon);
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
      mean = pivot + splat(reduce_row<Reduction::kSum>(
                               length, [&](int64_t i, auto access)
                                           SARDONYX_LAMBDA { return access.load(in + i) - pivot; }) /
                           count);
    }
    const auto centred = [&](int64_t i, auto access) SARDONYX_LAMBDA { return access.load(in + i) - mean; };
    const float variance = reduce_row<Reduction::kSumOfSquares>(length, centred) / count;
    if (!is_safe_variance(variance + job.epsilon)) {
      normalize_in_double(job, in, length, out);
      continue;
    }
    const Vec factor = splat(1 / __builtin_sqrtf(variance + job.epsilon));
    for_vectors(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      const Vec bias = job.bias ? access.load(job.bias + i) : zero();
      access.store(hn::MulAdd(centred(i, access) * factor, access.load(job.scale + i), bias), out + i);
    });
  }
}

HWY_INLINE hn::Mask<Tag> load_flags(const bool* flags, Whole /*access*/) {
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(flags));
  return hn::RebindMask(Tag(), hn::PromoteTo(IntTag(), bytes) > hn::Zero(IntTag()));
}

HWY_INLINE hn::Mask<Tag> load_flags(const bool* flags, Part access) {
  bool padded[kLanes] = {};
  std::memcpy(padded, flags, access.count);
  return load_flags(padded, Whole{});
}

Exponentials exponentiate(const Scores& given, const float* in, int64_t length, float* out) {
  const Scores scores = given;
  const float greatest = reduce_row<Reduction::kMax>(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    Vec x = access.load(in + i) * splat(scores.scale);
    if (scores.keep != nullptr)
      x = hn::IfThenElse(load_flags(scores.keep + i, access), x, splat(scores.fill));
    if (scores.bias) x += access.load(scores.bias + i);
    access.store(x, out + i);
    return x;
  });
  const float sum = reduce_row<Reduction::kSum>(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    const Vec power = exp_bounded(access.load(out + i) - splat(greatest));
    access.store(power, out + i);
    return power;
  });
  return {greatest, sum};
}

}  // namespace

void add_reduction_kernels(Kernels& table) {
  table.reduce_rows = reduce_rows;
  table.reduce_columns = reduce_columns;
  table.normalize_rows = normalize_rows;
  table.exponentiate = exponentiate;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
