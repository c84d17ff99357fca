#include "cpu/kernels/float/vector_math.h"
#include "cpu/kernels/images/images.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

void add_sampling_kernels(ImageKernels& table);

namespace {

/// As many sums as keep the multipliers busy.
constexpr int kSumsTogether = 8;

template <int kStride>
HWY_INLINE Vec load_strided(const float* from) {
  Vec phases[3];
  if constexpr (kStride == 1) phases[0] = Whole::load(from);
  if constexpr (kStride == 2) hn::LoadInterleaved2(Tag(), from, phases[0], phases[1]);
  if constexpr (kStride == 3) hn::LoadInterleaved3(Tag(), from, phases[0], phases[1], phases[2]);
  return phases[0];
}

template <int kStride>
void take_vectors(const StridedRows job) {
  // A strided load reads up to the element after its last, so it cannot take the last of a row.
  const int64_t last = job.columns - kLanes - (kStride == 1 ? 0 : 1);
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = job.in + row * job.in_pitch;
    float* out = job.out + row * job.out_pitch;
    for (int64_t i = 0; i < last; i += kLanes) Whole::store(load_strided<kStride>(in + i * kStride), out + i);
    Whole::store(load_strided<kStride>(in + last * kStride), out + last);
    if (kStride > 1) out[job.columns - 1] = in[(job.columns - 1) * kStride];
  }
}

void take_rows(const StridedRows& given) {
  const StridedRows job = given;
  if (job.columns > kLanes) {
    if (job.stride == 1) return take_vectors<1>(job);
    if (job.stride == 2) return take_vectors<2>(job);
    if (job.stride == 3) return take_vectors<3>(job);
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    for (int64_t i = 0; i < job.columns; ++i)
      job.out[row * job.out_pitch + i] = job.in[row * job.in_pitch + i * job.stride];
  }
}

void add_rows(const ScaledRows& given) {
  const ScaledRows job = given;
  const Vec factor = splat(job.factor);
  const int64_t last = job.columns - kLanes;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = job.in + row * job.in_pitch;
    float* out = job.out + row * job.out_pitch;
    if (last < 0) {
      for (int64_t i = 0; i < job.columns; ++i) out[i] += job.factor * in[i];
      continue;
    }
    // The last vector overlaps the one before it, so it is read first.
    const Vec end = hn::MulAdd(Whole::load(in + last), factor, Whole::load(out + last));
    for (int64_t i = 0; i < last; i += kLanes)
      Whole::store(hn::MulAdd(Whole::load(in + i), factor, Whole::load(out + i)), out + i);
    Whole::store(end, out + last);
  }
}

HWY_NOINLINE void store_short_row(Vec results, int64_t count, float* out) {
  Part{static_cast<size_t>(count)}.store(results, out);
}

enum class Combination : uint8_t { kWeightedSum, kSum, kMax, kMaxOfNumbers };

template <Combination kHow>
HWY_INLINE Vec combined(Vec so_far, Vec input) {
  if constexpr (kHow == Combination::kMax) return greater_of(so_far, input);
  if constexpr (kHow == Combination::kMaxOfNumbers) return at_least(so_far, input);
  return so_far + input;
}

template <Combination kHow, int kFilters, int kVectors>
HWY_NOINLINE void combine_windows(const PlanarWindows job, const PlanarFilters filters) {
  constexpr bool kIsMax = kHow == Combination::kMax || kHow == Combination::kMaxOfNumbers;
  static_assert(PlanarWindows::kPlacesTogether % kVectors == 0);
  for (const VectorPlace* places = job.places; places != job.places + job.place_count; places += kVectors) {
    int64_t starts[kVectors];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) starts[v] = places[v].in;
    Vec results[kFilters][kVectors];
    SARDONYX_UNROLL for (int i = 0; i < kFilters * kVectors; ++i) results[i / kVectors][i % kVectors] =
        splat(kIsMax ? -kInfinity : 0);
    for (int64_t tap = 0; tap < job.taps; ++tap) {
      const float* in = job.in + job.offsets[tap];
      // Or the compiler would add the offset to each start, and run out of registers.
      asm("" : "+r"(in));
      if constexpr (kHow == Combination::kWeightedSum) {
        Vec weights[kFilters];
        SARDONYX_UNROLL for (int f = 0; f < kFilters; ++f) weights[f] =
            splat(filters.weights[f * job.taps + tap]);
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vec input = Whole::load(in + starts[v]);
          SARDONYX_UNROLL for (int f = 0; f < kFilters; ++f) accumulate(results[f][v], input, weights[f]);
        }
      } else {
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[0][v] =
            combined<kHow>(results[0][v], Whole::load(in + starts[v]));
      }
    }
    if (kHow == Combination::kWeightedSum && filters.bias) {
      SARDONYX_UNROLL for (int i = 0; i < kFilters * kVectors; ++i) results[i / kVectors][i % kVectors] +=
          splat(filters.bias[i / kVectors]);
    }
    SARDONYX_UNROLL for (int i = 0; i < kFilters * kVectors; ++i) {
      float* to = job.out + places[i % kVectors].out + i / kVectors * filters.out_step;
      if (HWY_LIKELY(job.columns >= kLanes)) {
        Whole::store(results[i / kVectors][i % kVectors], to);
      } else {
        store_short_row(results[i / kVectors][i % kVectors], job.columns, to);
      }
    }
  }
}

void filter_windows(const PlanarWindows& given, const PlanarFilters& all) {
  // Filters that go together share their loads.
  constexpr int kMostTogether = 3;
  constexpr int kSharedVectors = 4;
  PlanarWindows job = given;
  PlanarFilters filters = all;
  while (filters.count > 0) {
    const bool takes_most = filters.count >= kMostTogether;
    if (takes_most) {
      combine_windows<Combination::kWeightedSum, kMostTogether, kSharedVectors>(job, filters);
    } else {
      combine_windows<Combination::kWeightedSum, 1, kSumsTogether>(job, filters);
    }
    const int64_t done = takes_most ? kMostTogether : 1;
    filters.count -= done;
    filters.weights += done * job.taps;
    if (filters.bias) filters.bias += done;
    if (filters.count > 0) job.out += done * filters.out_step;
  }
}

void sum_windows(const PlanarWindows& job) { combine_windows<Combination::kSum, 1, kSumsTogether>(job, {}); }
void max_windows(const PlanarWindows& job) { combine_windows<Combination::kMax, 1, kSumsTogether>(job, {}); }

void max_windows_of_numbers(const PlanarWindows& job) {
  combine_windows<Combination::kMaxOfNumbers, 1, kSumsTogether>(job, {});
}

bool has_nan(const float* in, int64_t count) {
  Vec found = zero();
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes)
    found =
        hn::Or(found, hn::Or(nan_bits(Whole::load(in + done)), nan_bits(Whole::load(in + done + kLanes))));
  for_vectors(
      count,
      [&](int64_t i, auto access) SARDONYX_LAMBDA { found = hn::Or(found, nan_bits(access.load(in + i))); },
      done);
  return !hn::AllFalse(Tag(), hn::IsNaN(found));
}

HWY_NOINLINE Vec raised_to(Vec base, float exponent) { return exp(log(base) * splat(exponent)); }

void normalize_locally(const LocalNormalization& given) {
  // Nearly every model has this exponent, which takes only two square roots.
  constexpr float kUsualBeta = 0.75F;
  const LocalNormalization job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    for_vectors(job.columns, [&](int64_t column, auto access) SARDONYX_LAMBDA {
      const int64_t at = row * job.in_pitch + column;
      Vec squares = zero();
      for (int64_t tap = 0; tap < job.taps; ++tap) {
        const Vec neighbour = access.load(job.first + at + tap * job.tap_step);
        squares = hn::MulAdd(neighbour, neighbour, squares);
      }
      const Vec base = hn::MulAdd(squares, splat(job.factor), splat(job.bias));
      const Vec root = hn::Sqrt(base);
      const Vec power = job.beta == kUsualBeta ? root * hn::Sqrt(root) : raised_to(base, job.beta);
      access.store(access.load(job.center + at) / power, job.out + row * job.columns + column);
    });
  }
}

void scale_and_shift(const float* in, Operand scale, Operand shift, int64_t count, float* out) {
  const Vec first_scale = splat(*scale.data);
  const Vec first_shift = splat(*shift.data);
  if (scale.is_splat && shift.is_splat) {
    return for_vectors(count, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      access.store(access.load(in + i) * first_scale + first_shift, out + i);
    });
  }
  for_vectors(count, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    const Vec product = access.load(in + i) * (scale.is_splat ? first_scale : access.load(scale.data + i));
    access.store(product + (shift.is_splat ? first_shift : access.load(shift.data + i)), out + i);
  });
}

void multiply_column(const PanelOperands& job, const Destination& given) {
  const Destination out = given;
  for (int64_t first = 0; first < job.row_count; first += kSumsTogether) {
    const int64_t count = job.row_count - first < kSumsTogether ? job.row_count - first : kSumsTogether;
    const float* rows[kSumsTogether];
    Vec sums[kSumsTogether];
    SARDONYX_UNROLL for (int r = 0; r < kSumsTogether; ++r) {
      rows[r] = job.rows[first + (r < count ? r : 0)];
      sums[r] = zero();
    }
    for (int64_t segment = 0; segment < job.segment_count; ++segment) {
      const int64_t start = job.shift + job.segment_offsets[segment];
      const float* column = job.panel + segment * job.segment_length;
      for_vectors(job.segment_length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
        const Vec weights = access.load(column + i);
        SARDONYX_UNROLL for (int r = 0; r < kSumsTogether; ++r)
            accumulate(sums[r], access.load(rows[r] + (start + i)), weights);
      });
    }
    float totals[kSumsTogether];
    SARDONYX_UNROLL for (int r = 0; r < kSumsTogether; ++r) totals[r] = sum_of_lanes(sums[r]);
    for (int64_t r = 0; r < count; ++r) {
      float total = totals[r];
      if (out.bias) total += *out.bias;
      if (out.addend) total += out.addend[(first + r) * out.addend_pitch];
      out.data[(first + r) * out.pitch] =
          hn::GetLane(clamp(splat(total), splat(out.lowest), splat(out.highest)));
    }
  }
}

ImageKernels make_image_kernels() {
  ImageKernels kernels{.dot_tiles = {.lanes = 1,
                                     .most_panel_vectors = 1,
                                     .tile_rows = {kSumsTogether},
                                     .multiply_panel = multiply_column},
                       .take_rows = take_rows,
                       .add_rows = add_rows,
                       .filter_windows = filter_windows,
                       .sum_windows = sum_windows,
                       .max_windows = max_windows,
                       .max_windows_of_numbers = max_windows_of_numbers,
                       .has_nan = has_nan,
                       .normalize_locally = normalize_locally,
                       .scale_and_shift = scale_and_shift};
  add_sampling_kernels(kernels);
  return kernels;
}

}  // namespace

void add_image_kernels(Kernels& table) {
  static const ImageKernels kernels = make_image_kernels();
  table.images = &kernels;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
