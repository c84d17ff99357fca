#pragma once

// The register tiles of a product, for any kind of word and of destination.
//
// A `Kind` has:
//   kMostVectors, tile_rows(vectors)   the shapes of its tiles
//   Sum, zero()                        a vector of sums
//   load(words), broadcast(word)       a vector of a panel's row, and a word of a left row in every lane
//   add_product(sum, left, right)
//
// An `Output` has:
//   prefetch<kRows, kVectors>(first_row)
//   finish(sums, columns, first_row)   for a Sum[kRows][kVectors], whose last vector may be partly idle

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

inline constexpr int kUnroll = 4;
inline constexpr int64_t kLineBytes = 64;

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
HWY_INLINE void keep_counting(int64_t& position, const Word*& panel, uintptr_t& ahead) {
  asm("" : "+r"(position), "+r"(panel), "+r"(ahead));
}

/// Calls body(r, row) for rows that are `pitch` apart. It hides their addresses from the compiler, which
/// would work them all out ahead of a tile's loop and keep them on the stack.
template <int kRows, class T, class Body>
HWY_INLINE void for_tile_rows(T* row, int64_t pitch, const Body& body) {
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
    if (r > 0) row += pitch;
    asm volatile("" : "+r"(row));
    body(r, row);
  }
}

template <int kRows, int kVectors, class Body>
HWY_INLINE void for_tile(const Body& body) {
  SARDONYX_UNROLL for (int row = 0; row < kRows; ++row) {
    SARDONYX_UNROLL for (int vector = 0; vector < kVectors; ++vector) body(row, vector);
  }
}

template <int kRows, int kVectors, class T>
HWY_INLINE void prefetch_tile(const T* data, int64_t pitch) {
  constexpr int64_t kLineElements = kLineBytes / sizeof(T);
  for_tile_rows<kRows>(data, pitch, [](int /*r*/, const T* row) SARDONYX_LAMBDA {
    SARDONYX_UNROLL for (int64_t column = 0; column < kVectors * kLanes; column += kLineElements)
        __builtin_prefetch(row + column);
  });
}

template <class Kind, int kRows, int kVectors, bool kIsAlone = false, class Output>
HWY_NOINLINE void multiply_tiles(const PanelOperands& given, const Output& out, int64_t first_row,
                                 int64_t tiles, Prefetcher& prefetcher) {
  constexpr int64_t kWidth = kVectors * kLanes;
  // In each half. This covers the panel with two tiles, or with one that is alone. A line that is left out
  // stalls its reader.
  constexpr int kLinesPerRound = ((kIsAlone ? 2 : 1) * kWidth * sizeof(Word) + kLineBytes - 1) / kLineBytes;
  // No store can change a copy, so what follows from it is worked out once and not for each tile.
  const PanelOperands job = given;
  const int64_t* const last_segment = job.segment_offsets + job.segment_count - 1;
  uintptr_t ahead = prefetcher.next;
  const uintptr_t ahead_step = prefetcher.step;
  const uintptr_t half = prefetcher.half;
  for (; tiles > 0; --tiles, first_row += kRows) {
    out.template prefetch<kRows, kVectors>(first_row);
    typename Kind::Sum sums[kRows][kVectors];
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = Kind::zero(); });
    const Word* rows[kRows];
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = job.rows[first_row + r];
    const Word* panel = job.panel;
    const auto take = [&](int64_t position, const Word* weights) SARDONYX_LAMBDA {
      decltype(Kind::load(weights)) right[kVectors];
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = Kind::load(weights + v * kLanes);
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto left = Kind::broadcast(rows[r] + position);
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) Kind::add_product(sums[r][v], left, right[v]);
      }
    };
    for (const int64_t* segment = job.segment_offsets;; ++segment) {
      int64_t position = job.shift + *segment;
      for (const int64_t end = position + (job.segment_length & -int64_t{kUnroll}); position != end;
           position += kUnroll) {
        SARDONYX_UNROLL for (int i = 0; i < kUnroll; ++i) {
          SARDONYX_UNROLL for (int line = i; line < kLinesPerRound; line += kUnroll) {
            prefetch_to_l2(ahead + line * kLineBytes);
            prefetch_to_l2(ahead + half + line * kLineBytes);
          }
          take(position + i, panel + i * kWidth);
        }
        panel += kUnroll * kWidth;
        ahead += ahead_step;
        keep_counting(position, panel, ahead);
      }
      for (int64_t rest = job.segment_length & (kUnroll - 1); rest != 0; --rest, ++position, panel += kWidth)
        take(position, panel);
      if (segment == last_segment) break;
    }
    out.finish(sums, job.columns, first_row);
  }
  prefetcher.next = ahead;
}

/// With so few rows, the time is that of reading the panels, and memory delivers several streams faster than
/// one.
template <class Kind, int kUsualVectors, int kRows, int kPanels, class Output>
HWY_NOINLINE void multiply_panels_together(const PanelOperands& job, const Output& out) {
  constexpr int kVectors = kPanels * kUsualVectors;
  const int64_t panel_size = job.segment_count * job.segment_length * kUsualVectors * kLanes;
  typename Kind::Sum sums[kRows][kVectors];
  for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = Kind::zero(); });
  const Word* weights = job.panel;
  for (int64_t segment = 0; segment < job.segment_count; ++segment) {
    const int64_t start = job.shift + job.segment_offsets[segment];
    for (int64_t position = start; position < start + job.segment_length;
         ++position, weights += kUsualVectors * kLanes) {
      decltype(Kind::broadcast(weights)) left[kRows];
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) left[r] = Kind::broadcast(job.rows[r] + position);
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
        const auto right = Kind::load(weights + v / kUsualVectors * panel_size + v % kUsualVectors * kLanes);
        SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) Kind::add_product(sums[r][v], left[r], right);
      }
    }
  }
  out.finish(sums, job.columns, 0);
}

/// Takes panels_together() whole panels, each `kUsualVectors` wide.
template <class Kind, int kUsualVectors, class Output>
HWY_INLINE void multiply_panels_of(const PanelOperands& job, const Output& out) {
  static_assert(panels_together(1) == 4 && panels_together(2) == 2 && panels_together(3) == 2);
  if (job.row_count == 1) return multiply_panels_together<Kind, kUsualVectors, 1, 4>(job, out);
  if (job.row_count == 2) return multiply_panels_together<Kind, kUsualVectors, 2, 2>(job, out);
  multiply_panels_together<Kind, kUsualVectors, 3, 2>(job, out);
}

template <class Kind, int kVectors, int kRows = Kind::tile_rows(kVectors), class Output>
HWY_INLINE void multiply_tiles_of(int64_t rows, const PanelOperands& job, const Output& out,
                                  int64_t first_row, int64_t tiles, Prefetcher& prefetcher) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return multiply_tiles_of<Kind, kVectors, kRows - 1>(rows, job, out, first_row, tiles, prefetcher);
  }
  // Fewer rows take several panels together, and other widths are too rare to be compiled twice.
  if constexpr (panels_together(kRows) == 1 && requires { requires kVectors == Kind::kUsualVectors; }) {
    if (job.row_count == kRows)
      return multiply_tiles<Kind, kRows, kVectors, true>(job, out, first_row, tiles, prefetcher);
  }
  multiply_tiles<Kind, kRows, kVectors>(job, out, first_row, tiles, prefetcher);
}

/// Takes one panel.
template <class Kind, int kVectors = Kind::kMostVectors, class Output>
HWY_INLINE void multiply_panel_of(const PanelOperands& job, const Output& out) {
  if constexpr (kVectors > 1) {
    if (job.columns <= (kVectors - 1) * kLanes) return multiply_panel_of<Kind, kVectors - 1>(job, out);
  }
  // Tiles of nearly equal height, since a low one at the end would have too few sums to hide their latency.
  constexpr uint32_t kRows = Kind::tile_rows(kVectors);
  const auto row_count = static_cast<uint32_t>(job.row_count);
  const uint32_t tiles = (row_count + kRows - 1) / kRows;
  const uint32_t low_rows = row_count / tiles;
  const uint32_t high_tiles = row_count % tiles;

  constexpr uint32_t kHalfRowBytes = kVectors * kLanes * sizeof(Word) / 2;
  Prefetcher prefetcher{
      .next = reinterpret_cast<uintptr_t>(job.upcoming),
      .step = (kUnroll * kHalfRowBytes + tiles - 1) / tiles,
      .half = static_cast<uintptr_t>(job.segment_count * job.segment_length) * kHalfRowBytes};
  if (high_tiles != 0) multiply_tiles_of<Kind, kVectors>(low_rows + 1, job, out, 0, high_tiles, prefetcher);
  multiply_tiles_of<Kind, kVectors>(low_rows, job, out, int64_t{high_tiles} * (low_rows + 1),
                                    tiles - high_tiles, prefetcher);
}

template <class Kind>
constexpr Tiles shapes_of() {
  Tiles tiles{.lanes = kLanes, .most_panel_vectors = Kind::kMostVectors, .tile_rows = {}};
  for (int vectors = 1; vectors <= Kind::kMostVectors; ++vectors)
    tiles.tile_rows[vectors - 1] = Kind::tile_rows(vectors);
  return tiles;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
