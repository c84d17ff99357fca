#include "cpu/kernels/numbers/parts.h"
#include "cpu/kernels/typed_simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

template <int kPivots, int kRows>
HWY_INLINE void subtract_from(const RowSubtraction& job, int64_t first_row) {
  double* const rows = job.rows + first_row * job.pitch;
  const auto take = [&](auto tag, int64_t done) SARDONYX_LAMBDA {
    hn::Vec<decltype(tag)> ratios[kRows][kPivots];
    SARDONYX_UNROLL for (int i = 0; i < kRows * kPivots; ++i) ratios[i / kPivots][i % kPivots] =
        hn::Set(tag, job.ratios[(first_row + i / kPivots) * job.pitch + i % kPivots]);
    for (const auto lanes = static_cast<int64_t>(hn::Lanes(tag)); done + lanes <= job.length; done += lanes) {
      hn::Vec<decltype(tag)> rests[kRows];
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rests[r] = hn::LoadU(tag, rows + r * job.pitch + done);
      SARDONYX_UNROLL for (int p = 0; p < kPivots; ++p) {
        const auto top = hn::LoadU(tag, job.pivot_rows + p * job.pitch + done);
        SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rests[r] -= ratios[r][p] * top;
      }
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) hn::StoreU(rests[r], tag, rows + r * job.pitch + done);
    }
    return done;
  };
  const int64_t done = take(TagOf<double>(), 0);
  if (done < job.length) take(hn::CappedTag<double, 1>(), done);
}

template <int kPivots, int kRows>
HWY_INLINE void subtract_from_all(const RowSubtraction job) {
  int64_t row = 0;
  for (; row + kRows <= job.row_count; row += kRows) subtract_from<kPivots, kRows>(job, row);
  for (; row < job.row_count; ++row) subtract_from<kPivots, 1>(job, row);
}

}  // namespace

void subtract_rows(const RowSubtraction& job) {
  job.pivots == 1 ? subtract_from_all<1, 4>(job) : subtract_from_all<RowSubtraction::kMostPivots, 2>(job);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
