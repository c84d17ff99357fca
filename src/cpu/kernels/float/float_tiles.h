#pragma once

// Tiles whose sums are floats, and go to a Destination.

#include "cpu/kernels/first_lanes.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

/// A Kind but for its add_product(), which must need no register of its own.
struct FloatSums {
  using Sum = Vec;
  static constexpr int kMostVectors = kRegisters == 32 ? 4 : 3;
  static constexpr int kUsualVectors = kRegisters == 32 ? 4 : 2;

  /// A tile's sums, one row of the panel and one broadcast all stay in registers, and so do its row pointers.
  static constexpr int tile_rows(int vectors) {
    const int fitting = (kRegisters - vectors - 1) / vectors;
    const int most = vectors == 1 ? 8 : 6;
    return fitting < most ? fitting : most;
  }
  HWY_INLINE static Vec zero() { return hn::Zero(Tag()); }
  HWY_INLINE static Vec load(const Word* words) { return Whole::load(words); }
  HWY_INLINE static Vec broadcast(const Word* word) { return splat(*word); }
};

struct LastColumns : Part {
  HWY_INLINE void store(Vec v, float* to) const {
    store_first_lanes(v, Tag(), to, static_cast<int64_t>(count));
  }
};

HWY_NOINLINE inline void finish_ragged_tile(const float* sums, int rows, int vectors,
                                            const Destination& given, int64_t columns, int64_t first_row) {
  // A copy stays in registers, since no store can change it.
  const Destination out = given;
  const auto finish_column = [&](int64_t column, auto access) SARDONYX_LAMBDA {
    for (int row = 0; row < rows; ++row)
      finish(Whole::load(sums + row * vectors * kLanes + column), out, first_row + row, column, access);
  };
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) finish_column(column, Whole{});
  if (column < columns) finish_column(column, LastColumns{{static_cast<size_t>(columns - column)}});
}

/// Copies a field at a time. Wider loads would wait for the stores that have just made the Destination, which
/// shows in a shallow panel.
HWY_INLINE Destination copy_by_fields(const volatile Destination& from) {
  return {from.data, from.pitch, from.bias, from.addend, from.addend_pitch, from.lowest, from.highest};
}

struct FloatOutput {
  explicit FloatOutput(const Destination& destination)
      : out(copy_by_fields(destination)),
        has_floor(out.lowest != -kInfinity),
        has_ceiling(out.highest != kInfinity),
        has_far_addend(out.addend && out.addend != out.data) {}

  template <int kRows, int kVectors>
  HWY_INLINE void prefetch(int64_t first_row) const {
    prefetch_tile<kRows, kVectors>(out.data + first_row * out.pitch, out.pitch);
    if (has_far_addend)
      prefetch_tile<kRows, kVectors>(out.addend + first_row * out.addend_pitch, out.addend_pitch);
  }

  template <int kRows, int kVectors>
  HWY_INLINE void finish(Vec (&sums)[kRows][kVectors], int64_t columns, int64_t first_row) const {
    if (HWY_UNLIKELY(columns != kVectors * kLanes)) {
      float spilled[kRows * kVectors * kLanes];
      for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
        Whole::store(sums[r][v], spilled + (r * kVectors + v) * kLanes);
      });
      return finish_ragged_tile(spilled, kRows, kVectors, out, columns, first_row);
    }
    if (const float* bias = out.bias) {
      for_tile<kRows, kVectors>([&](int r, int v)
                                    SARDONYX_LAMBDA { sums[r][v] += Whole::load(bias + v * kLanes); });
    }
    if (out.addend) {
      for_tile_rows<kRows>(out.addend + first_row * out.addend_pitch, out.addend_pitch,
                           [&](int r, const float* row) SARDONYX_LAMBDA {
                             SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] +=
                                 Whole::load(row + v * kLanes);
                           });
    }
    // A burst of stores stalls the next tile, so each row is stored as soon as it is clamped.
    const auto store = [&](const auto& bound) SARDONYX_LAMBDA {
      for_tile_rows<kRows>(out.data + first_row * out.pitch, out.pitch,
                           [&](int r, float* row) SARDONYX_LAMBDA {
                             SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
                                 Whole::store(bound(sums[r][v]), row + v * kLanes);
                           });
    };
    if (!has_floor && !has_ceiling) return store([](Vec sum) SARDONYX_LAMBDA { return sum; });
    const Vec lowest = splat(out.lowest);
    if (!has_ceiling) return store([&](Vec sum) SARDONYX_LAMBDA { return at_least(sum, lowest); });
    const Vec highest = splat(out.highest);
    store([&](Vec sum) SARDONYX_LAMBDA { return clamp(sum, lowest, highest); });
  }

  Destination out;
  bool has_floor;
  bool has_ceiling;
  bool has_far_addend;
};

template <class Kind>
void multiply_float_panel(const PanelOperands& job, const Destination& out) {
  multiply_panel_of<Kind>(job, FloatOutput{out});
}

template <class Kind>
void multiply_float_panels(const PanelOperands& job, const Destination& out) {
  multiply_panels_of<Kind, Kind::kUsualVectors>(job, FloatOutput{out});
}

template <class Kind>
constexpr Tiles float_tiles_of() {
  Tiles tiles = shapes_of<Kind>();
  tiles.usual_panel_vectors = Kind::kUsualVectors;
  tiles.multiply_panel = multiply_float_panel<Kind>;
  tiles.multiply_panels = multiply_float_panels<Kind>;
  return tiles;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
