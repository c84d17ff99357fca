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

namespace {

/// The usual case of a wide block, taken along its rows. It gives the Requantizer's bits.
/// store(values, row, column) finishes a group of vectors.
template <class Store>
HWY_INLINE void scale_rows(const Requantization& job, const SumBlock block, const Store& store) {
  constexpr int64_t kMostColumns = 256;
  alignas(kLineBytes) int32_t offsets[kMostColumns];
  alignas(kLineBytes) float scales[kMostColumns];
  for (int64_t first = 0; first < block.columns; first += kMostColumns) {
    const int64_t count = HWY_MIN(kMostColumns, block.columns - first);
    const int64_t column = block.column + first;
    for (int64_t i = 0; i < count; i += kLanes) {
      IntVec offset = load_ints(job.offsets + column + i, Whole{});
      if (job.input_zero != 0)
        offset -= splat_int(job.input_zero) * load_ints(job.weight_sums + column + i, Whole{});
      hn::Store(offset, IntTag(), offsets + i);
      Whole::store(splat(job.input_scale) * Whole::load(job.scales + column + i), scales + i);
    }
    const float* bias = job.bias ? job.bias + column : nullptr;
    for (int64_t row = 0; row < block.rows; ++row) {
      const int32_t* sums = block.sums + row * block.pitch + first;
      for (int64_t i = 0; i < count; i += kGroup * kLanes) {
        Vec values[kGroup];
        SARDONYX_UNROLL for (int v = 0; v < kGroup; ++v) {
          const int64_t at = i + v * kLanes;
          values[v] = hn::ConvertTo(Tag(), load_ints(sums + at, Whole{}) + load_ints(offsets + at, Whole{})) *
                      Whole::load(scales + at);
        }
        if (bias) {
          SARDONYX_UNROLL for (int v = 0; v < kGroup; ++v) values[v] += Whole::load(bias + i + v * kLanes);
        }
        store(values, block.row + row, column + i);
      }
    }
  }
}

/// Returns how many of the block's first columns it has finished.
int64_t requantize_along_rows(const Requantization& job, SumBlock block) {
  const bool has_addend = job.codes.data ? job.codes.addend != nullptr : job.reals.addend || job.reals.bias;
  if (!job.scales || job.weight_zeros || has_addend) return 0;
  block.columns -= block.columns % (kGroup * kLanes);
  if (job.codes.data) {
    scale_rows(job, block,
               [encoder = Encoder(job.rounding), data = job.codes.data, pitch = job.codes.pitch](
                   const Vec(&values)[kGroup], int64_t row, int64_t column)
                   SARDONYX_LAMBDA { encoder.store(values, data + row * pitch + column, Whole{}); });
  } else {
    scale_rows(job, block,
               [out = job.reals](const Vec(&values)[kGroup], int64_t row, int64_t column) SARDONYX_LAMBDA {
                 SARDONYX_UNROLL for (int v = 0; v < kGroup; ++v)
                     Whole::store(clamp(values[v], splat(out.lowest), splat(out.highest)),
                                  out.data + row * out.pitch + column + v * kLanes);
               });
  }
  return block.columns;
}

}  // namespace

void requantize(const Requantization& job, const SumBlock& block) {
  int64_t first = requantize_along_rows(job, block);
  if (first == block.columns) return;
  Requantizer requantizer(job);
  for (; first < block.columns; first += kGroup * kLanes) {
    SumBlock part = block;
    part.sums += first;
    part.columns = HWY_MIN(kGroup * kLanes, block.columns - first);
    requantizer.choose_columns(block.column + first, part.columns);
    requantizer.finish(part);
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
