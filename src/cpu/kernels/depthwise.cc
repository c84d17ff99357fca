#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

constexpr int kPixels = kDepthwisePixels;
// Enough for a 7x7x7 kernel.
constexpr int64_t kMostRows = 49;

HWY_INLINE bool is_inside(int64_t position, int64_t length) {
  return static_cast<uint64_t>(position) < static_cast<uint64_t>(length);
}

/// The run may lie outside the tensor.
HWY_INLINE void prefetch_run(const float* base, int64_t first, int64_t count) {
  constexpr int64_t kLineFloats = 16;
  for (int64_t i = first; i < first + count; i += kLineFloats)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + i * sizeof(float)));
}

/// Any kernel. It loads an input again for each tap, and takes kPixels outputs at a time only so that their
/// sums need not wait for each other.
void depthwise_plainly(const DepthwiseRow& job) {
  const int64_t step = job.stride * job.channels;
  for (int64_t x = 0; x < job.output_width; x += kPixels) {
    const int64_t first = x * job.stride - job.pad_begin;
    for_vectors(job.channels, [&](int64_t channel, auto access) SARDONYX_LAMBDA {
      Vec sums[kPixels];
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = zero();
      for (int64_t row = 0; row < job.row_count; ++row) {
        const float* line = job.rows[row] + channel;
        for (int64_t tap = 0; tap < job.kernel_width; ++tap) {
          const Vec weight = access.load(job.weights[row] + tap * job.channels + channel);
          const int64_t column = first + tap * job.dilation;
          const int64_t offset = column * job.channels;
          if (column >= 0 && column + (kPixels - 1) * job.stride < job.input_width) {
            SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i)
                accumulate(sums[i], access.load(line + (offset + i * step)), weight);
            continue;
          }
          SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
            if (is_inside(column + i * job.stride, job.input_width))
              accumulate(sums[i], access.load(line + (offset + i * step)), weight);
          }
        }
      }
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
        if (x + i < job.output_width) finish(sums[i], job.out, x + i, channel, access);
      }
    });
  }
}

/// A vector holds several whole groups. For each channel of a group in turn, every lane takes that channel of
/// its own group, so no lane is idle as it would be in a product of one group.
void convolve_narrow_groups(const DepthwiseRow& given) {
  const DepthwiseRow job = given;
  int32_t sources[kLanes][kLanes];
  for (int32_t member = 0; member < job.group_size; ++member) {
    for (int32_t lane = 0; lane < kLanes; ++lane)
      sources[member][lane] = (lane & -static_cast<int32_t>(job.group_size)) + member;
  }
  for (int64_t x = 0; x < job.output_width; x += kPixels) {
    for_vectors(job.channels, [&](int64_t channel, auto access) SARDONYX_LAMBDA {
      Vec sums[kPixels];
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = zero();
      for (int64_t row = 0; row < job.row_count; ++row) {
        const float* weights = job.weights[row] + channel;
        for (int64_t tap = 0; tap < job.kernel_width; ++tap) {
          Vec inputs[kPixels];
          SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
            const int64_t column = (x + i) * job.stride - job.pad_begin + tap * job.dilation;
            inputs[i] = is_inside(column, job.input_width)
                            ? access.load(job.rows[row] + column * job.channels + channel)
                            : zero();
          }
          for (int64_t member = 0; member < job.group_size; ++member, weights += job.channels) {
            const Vec weight = access.load(weights);
            const auto indices = hn::SetTableIndices(Tag(), sources[member]);
            SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i)
                accumulate(sums[i], hn::TableLookupLanes(inputs[i], indices), weight);
          }
        }
      }
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
        if (x + i < job.output_width) finish(sums[i], job.out, x + i, channel, access);
      }
    });
  }
}

/// kPixels outputs of every channel. Each input is loaded once for all the outputs that use it. Going through
/// tables of pointers leaves the loop without a case for the edges.
template <int kWidth, int kStride>
HWY_NOINLINE void depthwise_pixels(const DepthwiseRow& job, const float* const* inputs,
                                   float* const* outputs) {
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const int64_t channels = job.channels;
  const float* const* weights_end = job.weights + job.row_count;
  const float* bias = job.out.bias ? job.out.bias : job.zeros;
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector may overlap the one before, whose results it writes again.
    const int64_t channel = next + kLanes <= channels ? next : channels - kLanes;
    Vec sums[kPixels];
    SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = Whole::load(bias + channel);
    const float* const* row = inputs;
    for (const float* const* row_weights = job.weights; row_weights != weights_end;
         ++row_weights, row += kColumns) {
      Vec weights[kWidth];
      SARDONYX_UNROLL for (int tap = 0; tap < kWidth; ++tap) weights[tap] =
          Whole::load(*row_weights + tap * channels + channel);
      // Every third column in turn, so that consecutive products seldom wait for the same sum.
      SARDONYX_UNROLL for (int phase = 0; phase < 3; ++phase) {
        SARDONYX_UNROLL for (int column = phase; column < kColumns; column += 3) {
          const Vec input = Whole::load(row[column] + channel);
          SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
            const int tap = column - i * kStride;
            if (tap >= 0 && tap < kWidth) accumulate(sums[i], input, weights[tap]);
          }
        }
      }
    }
    const Vec lowest = splat(job.out.lowest);
    const Vec highest = splat(job.out.highest);
    SARDONYX_UNROLL for (int i = kPixels - 1; i >= 0; --i)
        Whole::store(clamp(sums[i], lowest, highest), outputs[i] + channel);
  }
}

template <int kWidth, int kStride>
void depthwise_blocks(const DepthwiseRow& job) {
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const float* inputs[kMostRows * kColumns];
  float* outputs[kPixels];
  const int64_t channels = job.channels;
  for (int64_t x = 0; x < job.output_width; x += kPixels) {
    const int64_t first = x * kStride - job.pad_begin;
    const bool is_interior = first >= 0 && first + kColumns <= job.input_width;
    for (int64_t row = 0; row < job.row_count; ++row) {
      const float* line = job.rows[row];
      const float** pointers = inputs + row * kColumns;
      if (is_interior) {
        line += first * channels;
        SARDONYX_UNROLL for (int i = 0; i < kColumns; ++i, line += channels) pointers[i] = line;
      } else {
        for (int i = 0; i < kColumns; ++i)
          pointers[i] = is_inside(first + i, job.input_width) ? line + (first + i) * channels : job.zeros;
      }
    }
    // Outputs beyond the row go to its last pixel, whose own result is stored after them.
    for (int i = 0; i < kPixels; ++i)
      outputs[i] = job.out.data + (x + i < job.output_width ? x + i : job.output_width - 1) * job.out.pitch;
    if (job.is_far && job.row_count > 0) {
      prefetch_run(job.rows[job.row_count - 1], (first + kColumns + kPixels * kStride) * channels,
                   kPixels * kStride * channels);
      if (job.out.pitch == channels) prefetch_run(outputs[0], 2 * kPixels * channels, kPixels * channels);
    }
    depthwise_pixels<kWidth, kStride>(job, inputs, outputs);
  }
}

template <int kWidth>
void depthwise_of_width(const DepthwiseRow& job) {
  job.stride == 1 ? depthwise_blocks<kWidth, 1>(job) : depthwise_blocks<kWidth, 2>(job);
}

void depthwise_row(const DepthwiseRow& job) {
  if (job.group_size > 1) return convolve_narrow_groups(job);
  const bool has_blocks =
      job.channels >= kLanes && job.dilation == 1 && job.stride <= 2 && job.row_count <= kMostRows;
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
