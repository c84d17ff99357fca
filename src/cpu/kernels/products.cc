#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

constexpr int kMostVectors = kRegisters == 32 ? 4 : 3;
constexpr int kUsualVectors = kRegisters == 32 ? 4 : 2;
constexpr int kUnroll = 4;
constexpr int64_t kLineBytes = 64;

/// A tile's sums, one row of the panel and one broadcast all stay in registers, and so do its row pointers.
constexpr int tile_rows(int vectors) {
  const int fitting = (kRegisters - vectors - 1) / vectors;
  const int most = vectors == 1 ? 8 : 6;
  return fitting < most ? fitting : most;
}

/// Walks through the two halves of the upcoming panel, at a pace that reaches their ends with the last tile.
struct Prefetcher {
  uintptr_t next;
  uintptr_t step;
  uintptr_t half;
};

HWY_INLINE void prefetch_to_l2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// Keeps the compiler from working out the counters' values after their loop, which costs more than a short
/// loop.
HWY_INLINE void keep_counting(int64_t& position, const float*& panel, uintptr_t& ahead) {
  asm("" : "+r"(position), "+r"(panel), "+r"(ahead));
}

HWY_NOINLINE void finish_ragged_tile(const float* sums, int rows, int vectors, const PanelProduct& job,
                                     int64_t first_row) {
  // A copy stays in registers, since no store can change it.
  const Destination out = job.out;
  for_vectors(job.columns, [&](int64_t column, auto access) SARDONYX_LAMBDA {
    for (int row = 0; row < rows; ++row)
      finish(Whole::load(sums + row * vectors * kLanes + column), out, first_row + row, column, access);
  });
}

template <int kRows, int kVectors, class Body>
HWY_INLINE void for_tile(const Body& body) {
  SARDONYX_UNROLL for (int row = 0; row < kRows; ++row) {
    SARDONYX_UNROLL for (int vector = 0; vector < kVectors; ++vector) body(row, vector);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(Vec (&sums)[kRows][kVectors], const PanelProduct& job, int64_t first_row) {
  if (job.columns != kVectors * kLanes) {
    float spilled[kRows * kVectors * kLanes];
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
      Whole::store(sums[r][v], spilled + (r * kVectors + v) * kLanes);
    });
    return finish_ragged_tile(spilled, kRows, kVectors, job, first_row);
  }
  const Destination& out = job.out;
  if (const float* bias = out.bias) {
    for_tile<kRows, kVectors>([&](int r, int v)
                                  SARDONYX_LAMBDA { sums[r][v] += Whole::load(bias + v * kLanes); });
  }
  if (out.addend) {
    const int64_t pitch = out.addend_pitch;
    const float* addend = out.addend + first_row * pitch;
    for_tile<kRows, kVectors>(
        [&](int r, int v) SARDONYX_LAMBDA { sums[r][v] += Whole::load(addend + r * pitch + v * kLanes); });
  }
  if (out.lowest != -kInfinity) {
    const Vec lowest = splat(out.lowest);
    for_tile<kRows, kVectors>([&](int r, int v)
                                  SARDONYX_LAMBDA { sums[r][v] = at_least(sums[r][v], lowest); });
  }
  if (out.highest != kInfinity) {
    const Vec highest = splat(out.highest);
    for_tile<kRows, kVectors>([&](int r, int v)
                                  SARDONYX_LAMBDA { sums[r][v] = at_most(sums[r][v], highest); });
  }
  const int64_t pitch = out.pitch;
  float* data = out.data + first_row * pitch;
  for_tile<kRows, kVectors>([&](int r, int v)
                                SARDONYX_LAMBDA { Whole::store(sums[r][v], data + r * pitch + v * kLanes); });
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_tile(const float* data, int64_t pitch) {
  constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
    SARDONYX_UNROLL for (int64_t column = 0; column < kVectors * kLanes; column += kLineFloats)
        __builtin_prefetch(data + r * pitch + column);
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const PanelProduct& job, int64_t first_row, int64_t tiles,
                                 Prefetcher& prefetcher) {
  constexpr int64_t kWidth = kVectors * kLanes;
  // In each half. This covers the panel with as few as two tiles; a line that is left out stalls its reader.
  constexpr int kLinesPerRound = (kWidth * sizeof(float) + kLineBytes - 1) / kLineBytes;
  uintptr_t ahead = prefetcher.next;
  const uintptr_t ahead_step = prefetcher.step;
  const uintptr_t half = prefetcher.half;
  for (; tiles > 0; --tiles, first_row += kRows) {
    prefetch_tile<kRows, kVectors>(job.out.data + first_row * job.out.pitch, job.out.pitch);
    if (job.out.addend && job.out.addend != job.out.data) {
      prefetch_tile<kRows, kVectors>(job.out.addend + first_row * job.out.addend_pitch, job.out.addend_pitch);
    }
    Vec sums[kRows][kVectors];
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = zero(); });
    const float* rows[kRows];
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = job.rows[first_row + r];
    const float* panel = job.panel;
    const auto take = [&](int64_t position, const float* weights) SARDONYX_LAMBDA {
      Vec right[kVectors];
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = Whole::load(weights + v * kLanes);
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec left = splat(rows[r][position]);
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], left, right[v]);
      }
    };
    for (const int64_t* run = job.run_offsets; run != job.run_offsets + job.run_count; ++run) {
      int64_t position = job.shift + *run;
      for (const int64_t end = position + (job.run_length & -int64_t{kUnroll}); position != end;
           position += kUnroll) {
        SARDONYX_UNROLL for (int i = 0; i < kUnroll; ++i) {
          if (i < kLinesPerRound) {
            prefetch_to_l2(ahead + i * kLineBytes);
            prefetch_to_l2(ahead + half + i * kLineBytes);
          }
          take(position + i, panel + i * kWidth);
        }
        panel += kUnroll * kWidth;
        ahead += ahead_step;
        keep_counting(position, panel, ahead);
      }
      for (int64_t rest = job.run_length & (kUnroll - 1); rest != 0; --rest, ++position, panel += kWidth)
        take(position, panel);
    }
    finish_tile(sums, job, first_row);
  }
  prefetcher.next = ahead;
}

/// With so few rows, the time is that of reading the panels, and memory delivers several streams faster than
/// one.
template <int kRows, int kPanels>
HWY_NOINLINE void multiply_panels_together(const PanelProduct& job) {
  constexpr int kVectors = kPanels * kUsualVectors;
  const int64_t panel_size = job.run_count * job.run_length * kUsualVectors * kLanes;
  Vec sums[kRows][kVectors];
  for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = zero(); });
  const float* weights = job.panel;
  for (int64_t run = 0; run < job.run_count; ++run) {
    const int64_t start = job.shift + job.run_offsets[run];
    for (int64_t position = start; position < start + job.run_length;
         ++position, weights += kUsualVectors * kLanes) {
      Vec left[kRows];
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) left[r] = splat(job.rows[r][position]);
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec right = Whole::load(weights + v / kUsualVectors * panel_size + v % kUsualVectors * kLanes);
        SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) accumulate(sums[r][v], left[r], right);
      }
    }
  }
  finish_tile(sums, job, 0);
}

void multiply_panels(const PanelProduct& job) {
  static_assert(panels_together(1) == 4 && panels_together(2) == 2 && panels_together(3) == 2);
  if (job.row_count == 1) return multiply_panels_together<1, 4>(job);
  job.row_count == 2 ? multiply_panels_together<2, 2>(job) : multiply_panels_together<3, 2>(job);
}

template <int kVectors, int kRows = tile_rows(kVectors)>
HWY_INLINE void multiply_tiles_of(int64_t rows, const PanelProduct& job, int64_t first_row, int64_t tiles,
                                  Prefetcher& prefetcher) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_tiles_of<kVectors, kRows - 1>(rows, job, first_row, tiles, prefetcher);
  }
  multiply_tiles<kRows, kVectors>(job, first_row, tiles, prefetcher);
}

template <int kVectors = kMostVectors>
HWY_INLINE void multiply_panel_of(const PanelProduct& job) {
  if constexpr (kVectors > 1) {
    if (job.columns <= (kVectors - 1) * kLanes) return multiply_panel_of<kVectors - 1>(job);
  }
  // Tiles of nearly equal height, since a low one at the end would have too few sums to hide their latency.
  constexpr uint32_t kRows = tile_rows(kVectors);
  const auto row_count = static_cast<uint32_t>(job.row_count);
  const uint32_t tiles = (row_count + kRows - 1) / kRows;
  const uint32_t low_rows = row_count / tiles;
  const uint32_t high_tiles = row_count % tiles;

  constexpr uint32_t kHalfRowBytes = kVectors * kLanes * sizeof(float) / 2;
  Prefetcher prefetcher{.next = reinterpret_cast<uintptr_t>(job.upcoming),
                        .step = (kUnroll * kHalfRowBytes + tiles - 1) / tiles,
                        .half = static_cast<uintptr_t>(job.run_count * job.run_length) * kHalfRowBytes};
  if (high_tiles != 0) multiply_tiles_of<kVectors>(low_rows + 1, job, 0, high_tiles, prefetcher);
  multiply_tiles_of<kVectors>(low_rows, job, int64_t{high_tiles} * (low_rows + 1), tiles - high_tiles,
                              prefetcher);
}

void multiply_panel(const PanelProduct& job) { multiply_panel_of(job); }

void dot_rows(const float* x, const float* rows, int64_t pitch, int64_t count, int64_t length, float* out) {
  for (int64_t row = 0; row < count; ++row) {
    Vec sums = zero();
    for_vectors(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      sums = hn::MulAdd(access.load(x + i), access.load(rows + row * pitch + i), sums);
    });
    out[row] = sum_of_lanes(sums);
  }
}

template <int kVectors, class Access>
HWY_INLINE void weigh_columns(const float* weights, const float* rows, int64_t pitch, int64_t count,
                              float* out, Access access) {
  Vec sums[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = zero();
  for (int64_t row = 0; row < count; ++row) {
    const Vec weight = splat(weights[row]);
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
        hn::MulAdd(weight, access.load(rows + row * pitch + v * kLanes), sums[v]);
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) access.store(sums[v], out + v * kLanes);
}

void weigh_rows(const float* weights, const float* rows, int64_t pitch, int64_t count, int64_t length,
                float* out) {
  constexpr int kVectors = 4;
  int64_t done = 0;
  for (; done + kVectors * kLanes <= length; done += kVectors * kLanes) {
    weigh_columns<kVectors>(weights, rows + done, pitch, count, out + done, Whole{});
  }
  for_vectors(
      length,
      [&](int64_t i, auto access)
          SARDONYX_LAMBDA { weigh_columns<1>(weights, rows + i, pitch, count, out + i, access); },
      done);
}

HWY_INLINE void transpose_plainly(const float* in, int64_t in_pitch, int64_t rows, int64_t columns,
                                  float* out, int64_t out_pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      out[column * out_pitch + row] = in[row * in_pitch + column];
  }
}

HWY_INLINE void transpose_4_by_4(const float* in, int64_t in_pitch, float* out, int64_t out_pitch) {
#if HWY_TARGET == HWY_SCALAR
  transpose_plainly(in, in_pitch, 4, 4, out, out_pitch);
#else
  const hn::FixedTag<float, 4> four;
  const auto a = hn::LoadU(four, in);
  const auto b = hn::LoadU(four, in + in_pitch);
  const auto c = hn::LoadU(four, in + 2 * in_pitch);
  const auto d = hn::LoadU(four, in + 3 * in_pitch);
  const auto ac_low = hn::InterleaveLower(four, a, c);
  const auto bd_low = hn::InterleaveLower(four, b, d);
  const auto ac_high = hn::InterleaveUpper(four, a, c);
  const auto bd_high = hn::InterleaveUpper(four, b, d);
  hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, out);
  hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, out + out_pitch);
  hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, out + 2 * out_pitch);
  hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, out + 3 * out_pitch);
#endif
}

void transpose(const float* in, int64_t in_pitch, int64_t rows, int64_t columns, float* out,
               int64_t out_pitch) {
  if (rows == 3 && out_pitch == 3) {
    // The planes of a colour image.
    for (; columns >= kLanes; columns -= kLanes, in += kLanes, out += 3 * kLanes) {
      hn::StoreInterleaved3(Whole::load(in), Whole::load(in + in_pitch), Whole::load(in + 2 * in_pitch),
                            Tag(), out);
    }
  }
  // A band of this many rows fills whole cache lines of the output.
  constexpr int64_t kBand = 16;
  const int64_t even_rows = rows / 4 * 4;
  const int64_t even_columns = columns / 4 * 4;
  for (int64_t band = 0; band < even_rows; band += kBand) {
    const int64_t end = band + kBand < even_rows ? band + kBand : even_rows;
    for (int64_t column = 0; column < even_columns; column += 4) {
      for (int64_t row = band; row < end; row += 4) {
        transpose_4_by_4(in + row * in_pitch + column, in_pitch, out + column * out_pitch + row, out_pitch);
      }
    }
  }
  for (int64_t column = even_columns; column < columns; ++column) {
    transpose_plainly(in + column, in_pitch, even_rows, 1, out + column * out_pitch, out_pitch);
  }
  transpose_plainly(in + even_rows * in_pitch, in_pitch, rows - even_rows, columns, out + even_rows,
                    out_pitch);
}

float spin_multiply_adds(int64_t count, float factor) {
  // More independent sums than the multipliers' latency needs.
  constexpr int kSums = kRegisters * 3 / 4;
  const Vec operand = splat(factor);
  Vec sums[kSums];
  SARDONYX_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = splat(static_cast<float>(i));
  for (int64_t done = 0; done < count; done += kSums) {
    SARDONYX_UNROLL
    for (int i = 0; i < kSums; ++i) accumulate(sums[i], operand, operand);
  }
  Vec total = zero();
  SARDONYX_UNROLL
  for (int i = 0; i < kSums; ++i) total = total + sums[i];
  return sum_of_lanes(total);
}

}  // namespace

void add_product_kernels(Kernels& table) {
  table.spin_multiply_adds = spin_multiply_adds;
  table.lanes = kLanes;
  table.most_panel_vectors = kMostVectors;
  for (int vectors = 1; vectors <= kMostVectors; ++vectors) table.tile_rows[vectors - 1] = tile_rows(vectors);
  table.usual_panel_vectors = kUsualVectors;
  table.multiply_panel = multiply_panel;
  table.multiply_panels = multiply_panels;
  table.dot_rows = dot_rows;
  table.weigh_rows = weigh_rows;
  table.transpose = transpose;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
