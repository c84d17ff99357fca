#include "cpu/kernels/float/depthwise_chunks.h"

#include "cpu/kernels/first_lanes.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

// A cache line where a panel can be that wide, but at least the two vectors that make a tile fast.
constexpr int kChunkVectors = kLanes == 4 && kRegisters == 32 ? 4 : 2;
constexpr int64_t kChunk = kChunkVectors * kLanes;

/// Adds one row of the kernel. Each input is loaded once for all the outputs that use it.
template <int kTaps, int kStep>
struct FixedRow {
  explicit FixedRow(const ChunkLines& /*job*/) {}

  template <int kCount>
  HWY_INLINE void add(const float* in, const float* weights, Vec (&sums)[kCount]) const {
    constexpr int kColumns = (kCount - 1) * kStep + kTaps;
    // Otherwise the compiler gives each column's offset a register.
    asm("" : "+r"(in), "+r"(weights));
    Vec right[kTaps];
    SARDONYX_UNROLL for (int tap = 0; tap < kTaps; ++tap) right[tap] = Whole::load(weights + tap * kChunk);
    // Columns a window apart in turn, so that consecutive products seldom wait for the same sum.
    SARDONYX_UNROLL for (int phase = 0; phase < kTaps; ++phase) {
      SARDONYX_UNROLL for (int column = phase; column < kColumns; column += kTaps) {
        const Vec input = Whole::load(in + column * kChunk);
        SARDONYX_UNROLL for (int i = 0; i < kCount; ++i) {
          const int tap = column - i * kStep;
          if (tap >= 0 && tap < kTaps) accumulate(sums[i], input, right[tap]);
        }
      }
    }
  }

  static constexpr int64_t taps = kTaps;
  static constexpr int64_t stride = kStep;
};

/// The same for any row, with a load for each product.
struct AnyRow {
  explicit AnyRow(const ChunkLines& job)
      : taps(job.kernel[1]), stride(job.strides[1]), dilation(job.dilations[1]) {}

  template <int kCount>
  HWY_INLINE void add(const float* in, const float* weights, Vec (&sums)[kCount]) const {
    for (int64_t tap = 0; tap < taps; ++tap, in += dilation * kChunk) {
      const Vec weight = Whole::load(weights + tap * kChunk);
      SARDONYX_UNROLL for (int i = 0; i < kCount; ++i)
          accumulate(sums[i], Whole::load(in + i * stride * kChunk), weight);
    }
  }

  int64_t taps;
  int64_t stride;
  int64_t dilation;
};

/// The rows of the kernel that fall on the image, for one line of the output.
struct KernelRows {
  static constexpr int kMost = 16;

  KernelRows(const ChunkLines& job, int64_t top, int64_t top_slot) {
    const int64_t step = job.dilations[0];
    int64_t above = 0;
    const float** next = inputs;
    for (int64_t row = 0, line = top, slot = top_slot; row < job.kernel[0];
         ++row, line += step, slot += step) {
      while (slot >= job.slots) slot -= job.slots;
      if (line < 0) ++above;
      if (line >= 0 && line < job.input_height) *next++ = job.ring + slot * job.slot_size;
    }
    first = above;
    count = next - inputs;
  }

  int64_t first = 0;
  int64_t count = 0;
  const float* inputs[kMost];
};

/// Swaps the lanes that are `distance` apart, which is a power of two. The nearest swaps are the cheapest.
template <int kCount>
HWY_INLINE void swap_lanes([[maybe_unused]] Vec (&sums)[kCount], [[maybe_unused]] int64_t distance) {
#if HWY_TARGET != HWY_SCALAR
  if (distance == 1) {
    SARDONYX_UNROLL for (Vec& sum : sums) sum = hn::Shuffle2301(sum);
  } else if (distance == 2) {
    SARDONYX_UNROLL for (Vec& sum : sums) sum = hn::Shuffle1032(sum);
  } else if constexpr (kLanes > 4) {
    const hn::RebindToSigned<Tag> ints;
    const auto sources = hn::Xor(hn::Iota(ints, 0), hn::Set(ints, static_cast<int32_t>(distance)));
    const auto indices = hn::IndicesFromVec(Tag(), sources);
    SARDONYX_UNROLL for (Vec& sum : sums) sum = hn::TableLookupLanes(sum, indices);
  }
#endif
}

/// In a group, every lane multiplies its own channel, and between turns the sums move on to other lanes. So
/// no input is shuffled, and no lane is idle as it would be in a product of one group.
template <class Row, int kCount, bool kHasGroups>
HWY_NOINLINE void convolve_chunk_with(const ChunkLines& given) {
  const ChunkLines job = given;
  const Row row(job);
  const int64_t row_size = row.taps * kChunk;
  const int64_t pitch = job.out.pitch;
  const bool clamps = job.out.clamps();

  int64_t top_slot = job.top < 0 ? job.top : job.top % job.slots;
  for (int64_t line = 0; line < job.lines; ++line, top_slot += job.strides[0]) {
    while (top_slot >= job.slots) top_slot -= job.slots;
    const KernelRows rows(job, job.top + line * job.strides[0], top_slot);
    for (int64_t x = 0; x < job.output_width; x += kCount) {
      float* const out = job.out.data + (line * job.output_width + x) * pitch;
      const int64_t pixels = job.output_width - x;
      if (job.is_far) {
        prefetch_tile<kCount, kChunkVectors>(out + 2 * kCount * pitch, pitch);
      }
      for (int64_t channel = 0; channel < job.vectors * kLanes; channel += kLanes) {
        const int64_t start = x * row.stride * kChunk + channel;
        const float* weights = job.weights + rows.first * row_size + channel;
        const float* bias = job.out.bias + channel;
        Vec sums[kCount];
        SARDONYX_UNROLL for (Vec& sum : sums) sum = kHasGroups ? zero() : Whole::load(bias);
        for (int64_t turn = 1;; ++turn, weights += job.kernel[0] * row_size) {
          for (int64_t i = 0; i < rows.count; ++i)
            row.add(rows.inputs[i] + start, weights + i * row_size, sums);
          if (!kHasGroups || turn == job.group_size) break;
          if constexpr (kHasGroups) swap_lanes(sums, turn & -turn);
        }
        if constexpr (kHasGroups) {
          SARDONYX_UNROLL for (Vec& sum : sums) sum += Whole::load(bias);
        }
        if (clamps) {
          // Read anew each time, so that they take no registers from the loop above.
          const Vec lowest = splat(given.out.lowest);
          const Vec highest = splat(given.out.highest);
          SARDONYX_UNROLL for (Vec& sum : sums) sum = clamp(sum, lowest, highest);
        }
        if (HWY_LIKELY(pixels >= kCount)) {
          for_tile_rows<kCount>(out + channel, pitch,
                                [&](int i, float* to) SARDONYX_LAMBDA { Whole::store(sums[i], to); });
        } else {
          for_tile_rows<kCount - 1>(out + channel, pitch, [&](int i, float* to) SARDONYX_LAMBDA {
            if (i < pixels) Whole::store(sums[i], to);
          });
        }
      }
    }
  }
}

/// Takes 7 or 8 pixels at a time, whichever leaves fewer idle. A sum's bits do not depend on that.
template <class Row, bool kHasGroups>
void convolve_chunk_by(const ChunkLines& job) {
  const int64_t width = job.output_width;
  if ((width + 6) / 7 * 7 < (width + 7) / 8 * 8) return convolve_chunk_with<Row, 7, kHasGroups>(job);
  convolve_chunk_with<Row, 8, kHasGroups>(job);
}

void convolve_chunk(const ChunkLines& job) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return job.kernel[1] == taps && job.strides[1] == stride && job.dilations[1] == 1;
  };
  if (job.group_size > 1) {
    if (is(3, 1)) return convolve_chunk_by<FixedRow<3, 1>, true>(job);
    if (is(3, 2)) return convolve_chunk_by<FixedRow<3, 2>, true>(job);
    return convolve_chunk_with<AnyRow, 8, true>(job);
  }
  if (is(3, 1)) return convolve_chunk_by<FixedRow<3, 1>, false>(job);
  if (is(3, 2)) return convolve_chunk_by<FixedRow<3, 2>, false>(job);
  if (is(5, 1)) return convolve_chunk_by<FixedRow<5, 1>, false>(job);
  if (is(5, 2)) return convolve_chunk_by<FixedRow<5, 2>, false>(job);
  if (is(7, 1)) return convolve_chunk_by<FixedRow<7, 1>, false>(job);
  convolve_chunk_with<AnyRow, 8, false>(job);
}

void copy_chunk_pixels(const float* in, int64_t in_pitch, int64_t pixels, int64_t channels, float* out,
                       int64_t out_pitch) {
  if (channels == kChunk) {
    for (; pixels > 0; --pixels, in += in_pitch, out += out_pitch) {
      SARDONYX_UNROLL for (int64_t i = 0; i < kChunk; i += kLanes) Whole::store(Whole::load(in + i), out + i);
    }
    return;
  }
  const int64_t whole = channels / kLanes * kLanes;
  const Part rest{static_cast<size_t>(channels - whole)};
  for (; pixels > 0; --pixels, in += in_pitch, out += out_pitch) {
    for (int64_t i = 0; i < whole; i += kLanes) Whole::store(Whole::load(in + i), out + i);
    if (whole < channels) store_first_lanes(rest.load(in + whole), Tag(), out + whole, channels - whole);
  }
}

ChunkKernels make_chunk_kernels(Tiles tiles) {
  tiles.most_panel_vectors = kChunkVectors;
  tiles.has_fixed_width = true;
  return {.width = kChunk, .tiles = tiles, .convolve = convolve_chunk, .copy_pixels = copy_chunk_pixels};
}

}  // namespace

/// The table must have its float tiles.
void add_chunk_kernels(Kernels& table) {
  static const ChunkKernels kernels = make_chunk_kernels(table.float_tiles);
  table.chunks = &kernels;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
