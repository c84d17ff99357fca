// Softmax, LogSoftmax and LogSumExp of lines. The results of the first two may take their input's place.

#include "cpu/kernels/float/derived_math.h"
#include "cpu/kernels/numbers/folds.h"
#include "cpu/kernels/numbers/parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// The exponentials of `shifted`, without those that are exactly 1, which are counted instead. Beside the
/// greatest element's 1, small terms would be lost, and with them a log-probability near zero.
template <class V, class Counts>
HWY_INLINE V exp_of_others(V shifted, Counts& ones) {
  const auto is_greatest = shifted == constant<V>(0);
  // A lane of a mask is -1.
  ones -= hn::BitCast(hn::DFromV<Counts>(), hn::VecFromMask(hn::DFromV<V>(), is_greatest));
  return hn::IfThenZeroElse(is_greatest, exp_bounded(shifted));
}

template <class T>
using CountsOf = VecOf<hwy::MakeSigned<T>>;

template <class V>
HWY_INLINE V log_sum_exp(V greatest, V log_sum) {
  return hn::IfThenElse(hn::Abs(greatest) == infinity<V>(), greatest, greatest + log_sum);
}

/// A row's last vector overlaps the one before it, since a partial store is slow. It is loaded first and
/// stored last.
template <class T>
struct RowEnd {
  explicit RowEnd(int64_t length)
      : start(length - kLanesOf<T>), before((length - 1) / kLanesOf<T> * kLanesOf<T>) {}

  /// Zeroes the lanes that the vector before has too.
  template <class V>
  HWY_INLINE V without_overlap(V v) const {
    return hn::IfThenZeroElse(hn::FirstN(hn::DFromV<V>(), before - start), v);
  }

  int64_t start;
  /// The elements of the other vectors.
  int64_t before;
};

/// Sums what value(offset) gives for whole vectors, beginning with `total`.
template <class T, class Source>
HWY_INLINE T sum_vectors(VecOf<T> total, int64_t length, const Source& value) {
  constexpr int64_t kWidth = kLanesOf<T>;
  for (int64_t done = 0; done < length;) {
    const int64_t end = HWY_MIN(length, done + kFoldBlock * kWidth);
    VecOf<T> block = Sum<T>::start();
    for (; done + kFoldChains * kWidth <= end; done += kFoldChains * kWidth)
      block += (value(done) + value(done + kWidth)) + (value(done + 2 * kWidth) + value(done + 3 * kWidth));
    for (; done < end; done += kWidth) block += value(done);
    total += block;
  }
  return Sum<T>::across_lanes(total);
}

template <class T>
void softmax_rows(const Lines& given) {
  using V = VecOf<T>;
  using Access = WholeOf<T>;
  const Lines job = given;
  const RowEnd<T> end(job.length);
  for (int64_t row = 0; row < job.count; ++row) {
    const T* in = static_cast<const T*>(job.in) + row * job.in_pitch;
    T* out = static_cast<T*>(job.out) + row * job.out_pitch;
    const V greatest = constant<V>(fold_elements<Greatest<T>>(in, job.length));
    const V last = exp_bounded(Access::load(in + end.start) - greatest);
    const T sum = sum_vectors<T>(end.without_overlap(last), end.before, [&](int64_t i) SARDONYX_LAMBDA {
      const V power = exp_bounded(Access::load(in + i) - greatest);
      Access::store(power, out + i);
      return power;
    });
    const V factor = constant<V>(1 / sum);
    for (int64_t i = 0; i < end.before; i += kLanesOf<T>)
      Access::store(Access::load(out + i) * factor, out + i);
    Access::store(last * factor, out + end.start);
  }
}

/// Short rows are taken a few at a time, so that one vector has all their logarithms.
template <class T>
void logarithmic_rows(const Lines& given) {
  using V = VecOf<T>;
  using Access = WholeOf<T>;
  constexpr int64_t kLongestGroupedRow = 512;
  const Lines job = given;
  const RowEnd<T> end(job.length);
  const int64_t together = job.length <= kLongestGroupedRow ? kLanesOf<T> : 1;
  for (int64_t first = 0; first < job.count; first += together) {
    const int64_t rows = HWY_MIN(together, job.count - first);
    const auto row_at = [&](int64_t row) {
      return static_cast<const T*>(job.in) + (first + row) * job.in_pitch;
    };
    T greatest[kLanesOf<T>] = {};
    T sums[kLanesOf<T>] = {};
    for (int64_t row = 0; row < rows; ++row)
      greatest[row] = fold_elements<Greatest<T>>(row_at(row), job.length);
    for (int64_t row = 0; row < rows; ++row) {
      const T* in = row_at(row);
      const V shift = constant<V>(greatest[row]);
      auto ones = constant<CountsOf<T>>(0);
      const V last = end.without_overlap(exp_of_others(Access::load(in + end.start) - shift, ones));
      ones = end.without_overlap(ones);
      const T others = sum_vectors<T>(last, end.before, [&](int64_t i) SARDONYX_LAMBDA {
        return exp_of_others(Access::load(in + i) - shift, ones);
      });
      sums[row] = others + static_cast<T>(Sum<hwy::MakeSigned<T>>::across_lanes(ones) - 1);
    }
    const V log_sums = log1p(Access::load(sums));
    const bool reduces = job.settings.function == LineFunction::kLogSumExp;
    Access::store(reduces ? log_sum_exp(Access::load(greatest), log_sums) : log_sums, sums);
    for (int64_t row = 0; row < rows; ++row) {
      T* out = static_cast<T*>(job.out) + (first + row) * job.out_pitch;
      if (reduces) {
        *out = sums[row];
        continue;
      }
      const auto result =
          [in = row_at(row), shift = constant<V>(greatest[row]), log_sum = constant<V>(sums[row])](int64_t i)
              SARDONYX_LAMBDA { return Access::load(in + i) - shift - log_sum; };
      const V last = result(end.start);
      for (int64_t i = 0; i < end.before; i += kLanesOf<T>) Access::store(result(i), out + i);
      Access::store(last, out + end.start);
    }
  }
}

/// Sums what value(row) gives for each row.
template <class V, class Source>
HWY_INLINE V sum_down(int64_t rows, const Source& value) {
  V total = constant<V>(0);
  for (int64_t row = 0; row < rows;) {
    V block = constant<V>(0);
    for (const int64_t end = HWY_MIN(rows, row + kFoldBlock); row < end; ++row) block += value(row);
    total += block;
  }
  return total;
}

template <class T>
void exponential_columns(const Lines& given) {
  using V = VecOf<T>;
  using Access = WholeOf<T>;
  const Lines job = given;
  for (int64_t column = 0; column < job.count; column += kLanesOf<T>) {
    const auto load = [&](int64_t row) SARDONYX_LAMBDA {
      return Access::load(static_cast<const T*>(job.in) + row * job.in_pitch + column);
    };
    const auto place = [&](int64_t row) { return static_cast<T*>(job.out) + row * job.out_pitch + column; };
    V greatest = load(0);
    for (int64_t row = 1; row < job.length; ++row) greatest = Greatest<T>::take(greatest, load(row));

    if (job.settings.function == LineFunction::kSoftmax) {
      const V factor = constant<V>(1) / sum_down<V>(job.length, [&](int64_t row) SARDONYX_LAMBDA {
                         const V power = exp_bounded(load(row) - greatest);
                         Access::store(power, place(row));
                         return power;
                       });
      for (int64_t row = 0; row < job.length; ++row)
        Access::store(Access::load(place(row)) * factor, place(row));
      continue;
    }
    auto ones = constant<CountsOf<T>>(-1);
    const V others = sum_down<V>(
        job.length, [&](int64_t row) SARDONYX_LAMBDA { return exp_of_others(load(row) - greatest, ones); });
    const V log_sum = log1p(others + hn::ConvertTo(TagOf<T>(), ones));
    if (job.settings.function == LineFunction::kLogSumExp) {
      Access::store(log_sum_exp(greatest, log_sum), place(0));
      continue;
    }
    for (int64_t row = 0; row < job.length; ++row) Access::store(load(row) - greatest - log_sum, place(row));
  }
}

template <class T>
LineKernel kernel_of(LineFunction function) {
  return {.rows = function == LineFunction::kSoftmax ? softmax_rows<T> : logarithmic_rows<T>,
          .columns = exponential_columns<T>,
          .longest_short_line = 24,
          .needs_tiles = true};
}

}  // namespace

LineKernel find_softmax(LineFunction function, DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return kernel_of<float>(function);
#ifndef SARDONYX_BASELINE
    case DType::kFloat64: return kernel_of<double>(function);
#endif
    default: return {};
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
