#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

constexpr int kPixels = kDepthwisePixels;

HWY_INLINE bool is_inside(int64_t position, int64_t length) {
  return static_cast<uint64_t>(position) < static_cast<uint64_t>(length);
}

/// Any kernel, a pixel at a time.
void depthwise_plainly(const DepthwiseRow& job) {
  for (int64_t x = 0; x < job.output_width; ++x) {
    const int64_t first = x * job.stride - job.pad_begin;
    for_vectors(job.channels, [&](int64_t channel, auto access) SARDONYX_LAMBDA {
      Vec sums = zero();
      for (int64_t row = 0; row < job.row_count; ++row) {
        for (int64_t tap = 0; tap < job.kernel_width; ++tap) {
          const int64_t column = first + tap * job.dilation;
          if (!is_inside(column, job.input_width)) continue;
          sums = hn::MulAdd(access.load(job.rows[row] + column * job.channels + channel),
                            access.load(job.weights[row] + tap * job.channels + channel), sums);
        }
      }
      finish(sums, job.out, x, channel, access);
    });
  }
}

/// kPixels outputs from `x` on. Each input is loaded once for all the outputs that use it.
template <int kWidth, int kStride, bool kNearEdge>
HWY_INLINE void depthwise_pixels(const DepthwiseRow& job, int64_t x) {
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const int64_t channels = job.channels;
  const int64_t first = x * kStride - job.pad_begin;
  const int64_t input_width = job.input_width;
  const int64_t pixels = job.output_width - x;
  const int64_t pitch = job.out.pitch;
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector may overlap the one before, whose results it writes again.
    const int64_t channel = next + kLanes <= channels ? next : channels - kLanes;
    Vec sums[kPixels];
    const Vec bias = job.out.bias ? Whole::load(job.out.bias + channel) : zero();
    SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = bias;
    for (int64_t row = 0; row < job.row_count; ++row) {
      Vec weights[kWidth];
      SARDONYX_UNROLL for (int tap = 0; tap < kWidth; ++tap) weights[tap] =
          Whole::load(job.weights[row] + tap * channels + channel);
      const float* in = job.rows[row];
      int64_t offset = first * channels + channel;
      SARDONYX_UNROLL for (int column = 0; column < kColumns; ++column, offset += channels) {
        if (kNearEdge && !is_inside(first + column, input_width)) continue;
        const Vec input = Whole::load(in + offset);
        SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
          const int tap = column - i * kStride;
          if (tap >= 0 && tap < kWidth) accumulate(sums[i], input, weights[tap]);
        }
      }
    }
    const Vec lowest = splat(job.out.lowest);
    const Vec highest = splat(job.out.highest);
    float* out = job.out.data + x * pitch + channel;
    SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
      if (!kNearEdge || i < pixels) Whole::store(clamp(sums[i], lowest, highest), out + i * pitch);
    }
  }
}

template <int kWidth, int kStride>
HWY_NOINLINE void depthwise_blocks(const DepthwiseRow job) {
  for (int64_t x = 0; x < job.output_width; x += kPixels) {
    const int64_t first = x * kStride - job.pad_begin;
    const int64_t end = first + int64_t{kPixels - 1} * kStride + kWidth;
    if (first >= 0 && end <= job.input_width && x + kPixels <= job.output_width) {
      depthwise_pixels<kWidth, kStride, false>(job, x);
    } else {
      depthwise_pixels<kWidth, kStride, true>(job, x);
    }
  }
}

template <int kWidth>
void depthwise_of_width(const DepthwiseRow& job) {
  job.stride == 1 ? depthwise_blocks<kWidth, 1>(job) : depthwise_blocks<kWidth, 2>(job);
}

void depthwise_row(const DepthwiseRow& job) {
  const bool has_blocks = job.channels >= kLanes && job.dilation == 1 && job.stride <= 2;
  switch (has_blocks ? job.kernel_width : 0) {
    case 3: return depthwise_of_width<3>(job);
    case 5: return depthwise_of_width<5>(job);
    case 7: return depthwise_of_width<7>(job);
    default: return depthwise_plainly(job);
  }
}

template <int kVectors, class Access>
HWY_INLINE void pool_vectors(const PoolRun& job, int64_t offset, float* out, Access access) {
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
      access.store(job.is_max ? results[v] : results[v] * splat(job.scale), out + v * kLanes);
}

void pool_run(const PoolRun& given) {
  constexpr int kVectors = 4;
  const PoolRun job = given;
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
  table.pool_run = pool_run;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
