#pragma once

#include "cpu/kernels/integer/requantizer.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

/// The Output of tiles.h, for sums of integers.
struct IntegerOutput {
  HWY_INLINE IntegerOutput(const Requantization& requantization, const PanelPlace& panel_place)
      : job(requantization), place(panel_place), requantizer(job) {}

  template <int kRows, int kVectors>
  HWY_INLINE void prefetch(int64_t first_row) const {
    const int64_t row = place.row + first_row;
    if (const CodeDestination& codes = job.codes; codes.data) {
      prefetch_tile<kRows, kVectors>(codes.data + row * codes.pitch + place.column, codes.pitch);
      if (codes.addend && codes.addend != codes.data)
        prefetch_tile<kRows, kVectors>(codes.addend + row * codes.addend_pitch + place.column,
                                       codes.addend_pitch);
    } else {
      const Destination out = job.reals.at(row, place.column);
      prefetch_tile<kRows, kVectors>(out.data, out.pitch);
      if (out.addend && out.addend != out.data) prefetch_tile<kRows, kVectors>(out.addend, out.addend_pitch);
    }
  }

  /// Lower tiles than `kUsualRows` go through memory, which keeps the code small.
  template <int kUsualRows = 5, int kRows, int kVectors>
  HWY_INLINE void finish(IntVec (&sums)[kRows][kVectors], int64_t columns, int64_t first_row) const {
    const int32_t* row_sums = place.row_sums ? place.row_sums + first_row : nullptr;
    if constexpr (kRows >= kUsualRows) {
      if (columns == kVectors * kLanes)
        return requantizer.finish(sums, place.row + first_row, 0, row_sums, Whole{});
    }
    alignas(kLineBytes) int32_t spilled[kRows * kVectors * kLanes];
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
      hn::Store(sums[r][v], IntTag(), spilled + (r * kVectors + v) * kLanes);
    });
    const SumBlock block{.sums = spilled,
                         .pitch = kVectors * kLanes,
                         .row = place.row + first_row,
                         .column = place.column,
                         .rows = kRows,
                         .columns = columns,
                         .row_sums = row_sums};
    kVectors > kGroup ? requantize(job, block) : requantizer.finish(block);
  }

  const Requantization& job;
  const PanelPlace place;
  Requantizer requantizer;
};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
