#pragma once

// A row of a depthwise convolution, for any kind of input.
//
// A `Kind` has:
//   Element, load(elements, access)    an input, as a vector in which padding is zero
//   add_product(sum, input, weight)
//
// Sums that are not floats travel in a Vec all the same, and get no bias and no clamp.

#include <type_traits>

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

inline constexpr int kPixels = kDepthwisePixels;
// Enough for a 7x7x7 kernel.
inline constexpr int64_t kMostRows = 49;

HWY_INLINE bool is_inside(int64_t position, int64_t length) {
  return static_cast<uint64_t>(position) < static_cast<uint64_t>(length);
}

/// The segment may lie outside the tensor.
template <class T>
HWY_INLINE void prefetch_segment(const T* base, int64_t first, int64_t count) {
  constexpr int64_t kLineElements = 64 / sizeof(T);
  for (int64_t i = first; i < first + count; i += kLineElements)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + i * sizeof(T)));
}

template <class Kind>
inline constexpr bool kIsFloat = std::is_same_v<typename Kind::Element, float>;

template <class Kind>
HWY_INLINE const typename Kind::Element* input_row(const DepthwiseRow& job, int64_t row) {
  return static_cast<const typename Kind::Element*>(job.rows[row]);
}

template <class Kind, class Access>
HWY_INLINE void finish_pixel(Vec sums, const Destination& out, int64_t pixel, int64_t channel,
                             Access access) {
  if constexpr (kIsFloat<Kind>) {
    finish(sums, out, pixel, channel, access);
  } else {
    access.store(sums, out.data + pixel * out.pitch + channel);
  }
}

/// Any kernel. It loads an input again for each tap, and takes kPixels outputs at a time only so that their
/// sums need not wait for each other.
template <class Kind>
void depthwise_plainly(Kind kind, const DepthwiseRow& job) {
  const int64_t step = job.stride * job.channels;
  for (int64_t x = 0; x < job.output_width; x += kPixels) {
    const int64_t first = x * job.stride - job.pad_begin;
    for_vectors(job.channels, [&](int64_t channel, auto access) SARDONYX_LAMBDA {
      Vec sums[kPixels];
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = zero();
      for (int64_t row = 0; row < job.row_count; ++row) {
        const auto* line = input_row<Kind>(job, row) + channel;
        for (int64_t tap = 0; tap < job.kernel_width; ++tap) {
          const Vec weight = access.load(job.weights[row] + tap * job.channels + channel);
          const int64_t column = first + tap * job.dilation;
          const int64_t offset = column * job.channels;
          if (column >= 0 && column + (kPixels - 1) * job.stride < job.input_width) {
            SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i)
                Kind::add_product(sums[i], kind.load(line + (offset + i * step), access), weight);
            continue;
          }
          SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
            if (is_inside(column + i * job.stride, job.input_width))
              Kind::add_product(sums[i], kind.load(line + (offset + i * step), access), weight);
          }
        }
      }
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
        if (x + i < job.output_width) finish_pixel<Kind>(sums[i], job.out, x + i, channel, access);
      }
    });
  }
}

/// A vector holds several whole groups. For each channel of a group in turn, every lane takes that channel of
/// its own group, so no lane is idle as it would be in a product of one group.
template <class Kind>
void convolve_narrow_groups(Kind kind, const DepthwiseRow& given) {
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
                            ? kind.load(input_row<Kind>(job, row) + column * job.channels + channel, access)
                            : zero();
          }
          for (int64_t member = 0; member < job.group_size; ++member, weights += job.channels) {
            const Vec weight = access.load(weights);
            const auto indices = hn::SetTableIndices(Tag(), sources[member]);
            SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i)
                Kind::add_product(sums[i], hn::TableLookupLanes(inputs[i], indices), weight);
          }
        }
      }
      SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
        if (x + i < job.output_width) finish_pixel<Kind>(sums[i], job.out, x + i, channel, access);
      }
    });
  }
}

/// kPixels outputs of every channel. Each input is loaded once for all the outputs that use it. Going through
/// tables of pointers leaves the loop without a case for the edges.
template <int kWidth, int kStride, class Kind>
HWY_NOINLINE void depthwise_pixels(const Kind& given, const DepthwiseRow& job,
                                   const typename Kind::Element* const* inputs, float* const* outputs) {
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const Kind kind = given;
  const int64_t channels = job.channels;
  const float* const* weights_end = job.weights + job.row_count;
  const float* bias = job.out.bias ? job.out.bias : static_cast<const float*>(job.zeros);
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector may overlap the one before, whose results it writes again.
    const int64_t channel = next + kLanes <= channels ? next : channels - kLanes;
    Vec sums[kPixels];
    SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] =
        kIsFloat<Kind> ? Whole::load(bias + channel) : zero();
    const auto* const* row = inputs;
    for (const float* const* row_weights = job.weights; row_weights != weights_end;
         ++row_weights, row += kColumns) {
      Vec weights[kWidth];
      SARDONYX_UNROLL for (int tap = 0; tap < kWidth; ++tap) weights[tap] =
          Whole::load(*row_weights + tap * channels + channel);
      // Every third column in turn, so that consecutive products seldom wait for the same sum.
      SARDONYX_UNROLL for (int phase = 0; phase < 3; ++phase) {
        SARDONYX_UNROLL for (int column = phase; column < kColumns; column += 3) {
          const Vec input = kind.load(row[column] + channel, Whole{});
          SARDONYX_UNROLL for (int i = 0; i < kPixels; ++i) {
            const int tap = column - i * kStride;
            if (tap >= 0 && tap < kWidth) Kind::add_product(sums[i], input, weights[tap]);
          }
        }
      }
    }
    const Vec lowest = splat(job.out.lowest);
    const Vec highest = splat(job.out.highest);
    SARDONYX_UNROLL for (int i = kPixels - 1; i >= 0; --i)
        Whole::store(kIsFloat<Kind> ? clamp(sums[i], lowest, highest) : sums[i], outputs[i] + channel);
  }
}

template <int kWidth, int kStride, class Kind>
void depthwise_blocks(const Kind& kind, const DepthwiseRow& job) {
  using Element = typename Kind::Element;
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const Element* inputs[kMostRows * kColumns];
  float* outputs[kPixels];
  const int64_t channels = job.channels;
  for (int64_t x = 0; x < job.output_width; x += kPixels) {
    const int64_t first = x * kStride - job.pad_begin;
    const bool is_interior = first >= 0 && first + kColumns <= job.input_width;
    for (int64_t row = 0; row < job.row_count; ++row) {
      const Element* line = input_row<Kind>(job, row);
      const Element** pointers = inputs + row * kColumns;
      if (is_interior) {
        line += first * channels;
        SARDONYX_UNROLL for (int i = 0; i < kColumns; ++i, line += channels) pointers[i] = line;
      } else {
        for (int i = 0; i < kColumns; ++i)
          pointers[i] = is_inside(first + i, job.input_width) ? line + (first + i) * channels
                                                              : static_cast<const Element*>(job.zeros);
      }
    }
    // Outputs beyond the row go to its last pixel, whose own result is stored after them.
    for (int i = 0; i < kPixels; ++i)
      outputs[i] = job.out.data + (x + i < job.output_width ? x + i : job.output_width - 1) * job.out.pitch;
    if (job.is_far && job.row_count > 0) {
      prefetch_segment(input_row<Kind>(job, job.row_count - 1),
                       (first + kColumns + kPixels * kStride) * channels, kPixels * kStride * channels);
      if (job.out.pitch == channels) prefetch_segment(outputs[0], 2 * kPixels * channels, kPixels * channels);
    }
    depthwise_pixels<kWidth, kStride>(kind, job, inputs, outputs);
  }
}

template <int kWidth, class Kind>
void depthwise_of_width(const Kind& kind, const DepthwiseRow& job) {
  job.stride == 1 ? depthwise_blocks<kWidth, 1>(kind, job) : depthwise_blocks<kWidth, 2>(kind, job);
}

template <class Kind>
void depthwise_row_of(const Kind& kind, const DepthwiseRow& job) {
  if (job.group_size > 1) return convolve_narrow_groups(kind, job);
  const bool has_blocks =
      job.channels >= kLanes && job.dilation == 1 && job.stride <= 2 && job.row_count <= kMostRows;
  switch (has_blocks ? job.kernel_width : 0) {
    case 3: return depthwise_of_width<3>(kind, job);
    case 5: return depthwise_of_width<5>(kind, job);
    case 7: return depthwise_of_width<7>(kind, job);
    default: return depthwise_plainly(kind, job);
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
