// Sums and extremes of lines.

#include "cpu/kernels/numbers/folds.h"

#include "cpu/kernels/numbers/parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

template <class T>
HWY_NOINLINE void divide(T* results, int64_t count, double divisor) {
  if constexpr (std::is_floating_point_v<T>) {
    for (int64_t i = 0; i < count; i += kLanesOf<T>) {
      const UpTo<T> access{count - i};
      access.store(access.load(results + i) / constant<VecOf<T>>(divisor), results + i);
    }
  }
}

template <class Fold>
void fold_rows(const Lines& given) {
  using T = typename Fold::Lane;
  const Lines job = given;
  T* out = static_cast<T*>(job.out);
  const T* in = static_cast<const T*>(job.in);
  constexpr int64_t kWidth = kLanesOf<T>;
  if constexpr (Fold::kIgnoresRepeats) {
    // The last vector of a short row may overlap the one before it, which saves masks.
    if (job.length >= kWidth && job.length < 2 * kFoldChains * kWidth) {
      for (int64_t row = 0; row < job.count; ++row, in += job.in_pitch) {
        VecOf<T> result = WholeOf<T>::load(in + job.length - kWidth);
        for (int64_t i = 0; i + kWidth < job.length; i += kWidth)
          result = Fold::take(result, WholeOf<T>::load(in + i));
        out[row * job.out_pitch] = Fold::across_lanes(result);
      }
      return;
    }
  }
  for (int64_t row = 0; row < job.count; ++row, in += job.in_pitch) {
    T result = fold_elements<Fold>(in, job.length);
    if constexpr (std::is_floating_point_v<T> && !Fold::kIgnoresRepeats)
      result /= static_cast<T>(job.settings.divisor);
    out[row * job.out_pitch] = result;
  }
}

/// The first block of rows sets `out`, and later ones add to it.
template <class Fold, int kVectors, class T, class Access>
HWY_INLINE void fold_band(const T* in, int64_t pitch, int64_t rows, bool is_first, T* out, Access access) {
  VecOf<T> results[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] = Fold::start();
  for (int64_t row = 0; row < rows; ++row) {
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
        Fold::take(results[v], access.load(in + row * pitch + v * kLanesOf<T>));
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
    T* to = out + v * kLanesOf<T>;
    access.store(is_first ? results[v] : Fold::join(access.load(to), results[v]), to);
  }
}

template <class Fold>
void fold_columns(const Lines& given) {
  using T = typename Fold::Lane;
  constexpr int64_t kRound = kFoldChains * kLanesOf<T>;
  const Lines job = given;
  T* out = static_cast<T*>(job.out);
  for (int64_t first = 0; first < job.length; first += kFoldBlock) {
    const T* in = static_cast<const T*>(job.in) + first * job.in_pitch;
    const int64_t rows = HWY_MIN(job.length - first, kFoldBlock);
    int64_t done = 0;
    for (; done + kRound <= job.count; done += kRound)
      fold_band<Fold, kFoldChains>(in + done, job.in_pitch, rows, first == 0, out + done, WholeOf<T>{});
    for (; done < job.count; done += kLanesOf<T>)
      fold_band<Fold, 1>(in + done, job.in_pitch, rows, first == 0, out + done, UpTo<T>{job.count - done});
  }
  if (job.settings.divisor != 1) divide(out, job.count, job.settings.divisor);
}

template <class Fold>
LineKernel kernel_of() {
  constexpr int64_t kUsualLanes = 32 / sizeof(typename Fold::Lane);
  return {.rows = fold_rows<Fold>,
          .columns = fold_columns<Fold>,
          .longest_short_line = HWY_MAX(kUsualLanes, 8) - 1,
          .fewest_columns = kUsualLanes};
}

template <class T>
LineKernel fold_of(LineFunction function) {
  if (function == LineFunction::kMax) return kernel_of<Greatest<T>>();
  if (function == LineFunction::kMin) return kernel_of<Least<T>>();
  // The standard has no sums of bytes.
  if constexpr (sizeof(T) > 1) {
    if (function == LineFunction::kSum) return kernel_of<Sum<T>>();
    if (function == LineFunction::kSumOfSquares) return kernel_of<SumOfSquares<T>>();
    if (function == LineFunction::kSumOfMagnitudes) return kernel_of<SumOfMagnitudes<T>>();
  }
  return {};
}

}  // namespace

LineKernel find_fold(LineFunction function, DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return fold_of<float>(function);
#ifndef SARDONYX_BASELINE
    case DType::kFloat64: return fold_of<double>(function);
    case DType::kInt32: return fold_of<int32_t>(function);
    case DType::kInt64: return fold_of<int64_t>(function);
    case DType::kInt8: return fold_of<int8_t>(function);
    case DType::kBool:
    case DType::kUInt8: return fold_of<uint8_t>(function);
#endif
    default: return {};
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
