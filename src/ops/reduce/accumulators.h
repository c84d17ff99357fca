#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/platform/thread_pool.h"
#include "base/shape.h"

// An accumulator takes the elements along an axis in order, with add(), and gives its result() at any point.
// The loops here run many of them side by side, so that memory is read in order whichever the axis.
namespace sardonyx {

/// Floats are summed in double precision, and integers wrap.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <class T>
struct Sum {
  Total<T> total = 0;
  void add(T x) { total += static_cast<Total<T>>(x); }
  T result() const { return static_cast<T>(total); }
};

template <class T>
struct Product {
  Total<T> total = 1;
  void add(T x) { total *= static_cast<Total<T>>(x); }
  T result() const { return static_cast<T>(total); }
};

/// Holds the sum relative to the largest element so far, so that nothing overflows.
template <class T>
struct LogSumExp {
  double largest = -std::numeric_limits<double>::infinity();
  double total = 0;
  void add(T x) {
    if (x > largest) {
      total = total * std::exp(largest - x) + 1;
      largest = x;
    } else {
      total += x == largest ? 1 : std::exp(x - largest);
    }
  }
  T result() const { return static_cast<T>(largest + std::log(total)); }
};

/// The position of the greatest or least element. NaN beats every number, as in NumPy.
template <class T, bool kGreatest>
struct BestPosition {
  bool prefers_last = false;
  T best = 0;
  int64_t position = 0;
  int64_t count = 0;
  void add(T x) {
    const bool loses = kGreatest ? x < best : x > best;
    if (!loses || count == 0) [[unlikely]] {
      // NOLINTNEXTLINE(misc-redundant-expression)
      const bool is_tie = x == best || (x != x && best != best);
      if (count == 0 || (is_tie ? prefers_last : best == best)) {
        best = x;
        position = count;
      }
    }
    ++count;
  }
  int64_t result() const { return position; }
};

inline constexpr int64_t kTileWidth = 64;

/// Neighbouring lines along the axis of an AxisSplit.
struct Tile {
  int64_t outer;
  int64_t first_inner;
  int64_t width;

  /// Where the tile begins, in a tensor whose axis has this length.
  int64_t offset(int64_t length, int64_t inner) const { return outer * length * inner + first_inner; }
};

/// `cost` is for one element.
inline void for_each_tile(const AxisSplit& split, ThreadPool& pool, int64_t cost,
                          FunctionRef<void(const Tile&)> body) {
  if (split.outer == 0 || split.inner == 0) return;
  const int64_t tiles = ceil_div(split.inner, kTileWidth);
  const int64_t tile_cost = cost * std::max<int64_t>(split.length, 1) * std::min(split.inner, kTileWidth);
  pool.for_ranges(split.outer * tiles, tile_cost, [&](int64_t begin, int64_t end) {
    Tile tile{begin / tiles, begin % tiles * kTileWidth, 0};
    for (int64_t task = begin; task < end; ++task) {
      tile.width = std::min(kTileWidth, split.inner - tile.first_inner);
      body(tile);
      tile.first_inner += kTileWidth;
      if (tile.first_inner >= split.inner) tile = {tile.outer + 1, 0, 0};
    }
  });
}

/// Writes one result for each line along the axis.
template <class T, class Result, class Accumulator>
void reduce_lines(const T* in, Result* out, const AxisSplit& split, ThreadPool& pool,
                  const Accumulator& empty) {
  if (split.inner == 1) {
    return pool.for_ranges(split.outer, 2 * split.length + 1, [&](int64_t begin, int64_t end) {
      const int64_t length = split.length;
      for (int64_t row = begin; row < end; ++row) {
        Accumulator line = empty;
        for (int64_t step = 0; step < length; ++step) line.add(in[row * length + step]);
        out[row] = line.result();
      }
    });
  }
  for_each_tile(split, pool, 2, [&](const Tile& tile) {
    const T* from = in + tile.offset(split.length, split.inner);
    Result* to = out + tile.offset(1, split.inner);
    std::array<Accumulator, kTileWidth> lines;
    std::fill_n(lines.begin(), tile.width, empty);
    for (int64_t step = 0; step < split.length; ++step) {
      for (int64_t i = 0; i < tile.width; ++i) lines[i].add(from[step * split.inner + i]);
    }
    for (int64_t i = 0; i < tile.width; ++i) to[i] = lines[i].result();
  });
}

}  // namespace sardonyx
