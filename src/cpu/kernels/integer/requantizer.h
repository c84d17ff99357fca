#pragma once

#include "cpu/kernels/bytes/codes.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

/// Carries out a Requantization on up to kGroup vectors of columns at a time.
class Requantizer {
 public:
  HWY_INLINE explicit Requantizer(const Requantization& job)
      : job_(job),
        own_(job.rounding),
        own_scale_(splat(job.codes.own_scale)),
        addend_(job.codes.addend_coding),
        sum_(job.codes.sum_coding) {}

  HWY_INLINE void choose_columns(int64_t first, int64_t count) {
    column_ = first;
    for_vectors(count, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      offsets_[i / kLanes] = load_ints(job_.offsets + first + i, access);
      if (job_.input_zero != 0)
        offsets_[i / kLanes] -= splat_int(job_.input_zero) * load_ints(job_.weight_sums + first + i, access);
      if (job_.scales) scales_[i / kLanes] = splat(job_.input_scale) * access.load(job_.scales + first + i);
    });
  }

  /// For sums in memory, of the chosen columns.
  void finish(const SumBlock& block) const;

  /// For the chosen columns from vector `first` on. `row_sums` is as in SumBlock.
  template <int kRows, int kVectors, class Access>
  HWY_INLINE void finish(IntVec (&totals)[kRows][kVectors], int64_t row, int64_t first,
                         const int32_t* row_sums, Access access) const {
    const int64_t column = column_ + first * kLanes;
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { totals[r][v] += offsets_[first + v]; });
    if (const int32_t* zeros = job_.weight_zeros) {
      for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
        totals[r][v] -= splat_int(row_sums[r]) * load_ints(zeros + column + v * kLanes, access);
      });
    }
    Vec values[kRows][kVectors];
    const auto add = [&](const float* matrix, int64_t pitch) SARDONYX_LAMBDA {
      if (!matrix) return;
      matrix += row * pitch + column;
      for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
        values[r][v] += access.load(matrix + r * pitch + v * kLanes);
      });
    };
    if (job_.scales) {
      for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
        values[r][v] = hn::ConvertTo(Tag(), totals[r][v]) * scales_[first + v];
      });
    } else {
      for_tile<kRows, kVectors>([&](int r, int v)
                                    SARDONYX_LAMBDA { values[r][v] = hn::BitCast(Tag(), totals[r][v]); });
    }
    add(job_.bias, 0);

    if (const CodeDestination& out = job_.codes; out.data) {
      if (out.addend) {
        const int64_t pitch = out.addend_pitch;
        const uint8_t* addend = out.addend + row * pitch + column;
        for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
          values[r][v] = sum_.in_steps(own_.rounded(values[r][v]) * own_scale_ +
                                       addend_(load_codes(addend + r * pitch + v * kLanes, access)));
        });
      }
      const Encoder encoder = *(out.addend ? &sum_ : &own_);
      const int64_t pitch = out.pitch;
      uint8_t* data = out.data + row * pitch + column;
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) encoder.store(values[r], data + r * pitch, access);
      return;
    }
    const Destination& out = job_.reals;
    add(out.bias, 0);
    add(out.addend, out.addend_pitch);
    if (out.clamps()) {
      for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
        values[r][v] = clamp(values[r][v], splat(out.lowest), splat(out.highest));
      });
    }
    const int64_t pitch = out.pitch;
    float* data = out.data + row * pitch + column;
    for_tile<kRows, kVectors>(
        [&](int r, int v) SARDONYX_LAMBDA { access.store(values[r][v], data + r * pitch + v * kLanes); });
  }

 private:
  const Requantization& job_;
  int64_t column_ = 0;
  Encoder own_;
  Vec own_scale_;
  Decoder addend_;
  Encoder sum_;
  IntVec offsets_[kGroup];
  Vec scales_[kGroup];
};

void requantize(const Requantization& job, const SumBlock& block);

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
