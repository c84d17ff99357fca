#include "cpu/kernels/integer/requantizer.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

void Requantizer::finish(const SumBlock& given) const {
  // A copy stays in registers, since no store can change it.
  const SumBlock block = given;
  for_groups(block.columns, [&]<int kVectors>(int64_t first, auto access) SARDONYX_LAMBDA {
    int64_t row = 0;
    const auto take = [&]<int kRows>() SARDONYX_LAMBDA {
      for (; row + kRows <= block.rows; row += kRows) {
        IntVec totals[kRows][kVectors];
        for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
          totals[r][v] = hn::LoadU(IntTag(), block.sums + (row + r) * block.pitch + first + v * kLanes);
        });
        finish(totals, block.row + row, first / kLanes, block.row_sums ? block.row_sums + row : nullptr,
               access);
      }
    };
    take.template operator()<kVectors == 1 ? 6 : 3>();
    take.template operator()<1>();
  });
}

void requantize(const Requantization& job, const SumBlock& block) {
  Requantizer requantizer(job);
  for (int64_t first = 0; first < block.columns; first += kGroup * kLanes) {
    SumBlock part = block;
    part.sums += first;
    part.columns = HWY_MIN(kGroup * kLanes, block.columns - first);
    requantizer.choose_columns(block.column + first, part.columns);
    requantizer.finish(part);
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
