// Running sums and products. Each line is taken in order, so results have the portable kernel's bits, and
// speed comes from taking many lines side by side.

#include "cpu/kernels/numbers/parts.h"
#include "cpu/kernels/typed_simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// The way along a line, in elements.
struct Course {
  /// The strides are those of a line, forwards.
  Course(const Lines& job, int64_t in_stride, int64_t out_stride)
      : in_step(in_stride), out_step(out_stride), steps(job.length) {
    // Each running product overwrites the one before.
    if (job.settings.function == LineFunction::kProduct) out_step = 0;
    if (job.settings.is_reversed) {
      in_start = (job.length - 1) * in_step;
      out_start = (job.length - 1) * out_step;
      in_step = -in_step;
      out_step = -out_step;
    }
    if (job.settings.is_exclusive) {
      empty_total = out_start;
      out_start += out_step;
      --steps;
    }
  }

  int64_t in_step;
  int64_t out_step;
  int64_t steps;
  int64_t in_start = 0;
  int64_t out_start = 0;
  /// Where an exclusive scan gives the total of nothing.
  int64_t empty_total = 0;
};

/// T is unsigned if it is an integer, so that it wraps.
template <class T, bool kMultiplies>
struct Scan {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  static constexpr T kEmpty = kMultiplies ? 1 : 0;

  HWY_INLINE static T advance(Total& total, T x) {
    total = kMultiplies ? total * x : total + x;
    return static_cast<T>(total);
  }

  /// Lines from `first` on, which are `in_gap` and `out_gap` apart. Where they run out, the last is repeated.
  template <int kLines>
  HWY_INLINE static void lines_together(const Lines& job, const Course course, int64_t first, int64_t in_gap,
                                        int64_t out_gap) {
    const T* in[kLines];
    T* out[kLines];
    Total totals[kLines];
    SARDONYX_UNROLL for (int i = 0; i < kLines; ++i) {
      const int64_t line = HWY_MIN(first + i, job.count - 1);
      in[i] = static_cast<const T*>(job.in) + line * in_gap;
      out[i] = static_cast<T*>(job.out) + line * out_gap;
      totals[i] = kEmpty;
      if (job.settings.is_exclusive) out[i][course.empty_total] = kEmpty;
    }
    int64_t from = course.in_start;
    int64_t to = course.out_start;
    for (int64_t step = 0; step < course.steps; ++step, from += course.in_step, to += course.out_step) {
      T values[kLines];
      SARDONYX_UNROLL for (int i = 0; i < kLines; ++i) values[i] = in[i][from];
      SARDONYX_UNROLL for (int i = 0; i < kLines; ++i) out[i][to] = advance(totals[i], values[i]);
    }
  }

  HWY_NOINLINE static void without_vectors(const Lines& job, const Course& course, int64_t in_gap,
                                           int64_t out_gap) {
    // As many as hide the latency of an addition.
    constexpr int kTogether = 4;
    int64_t line = 0;
    for (; line + 1 < job.count; line += kTogether)
      lines_together<kTogether>(job, course, line, in_gap, out_gap);
    if (line < job.count) lines_together<1>(job, course, line, in_gap, out_gap);
  }

  static void rows(const Lines& job) { without_vectors(job, Course(job, 1, 1), job.in_pitch, job.out_pitch); }

  HWY_INLINE static VecOf<Total> combined(VecOf<Total> total, VecOf<Total> x) {
    if constexpr (kMultiplies) {
      return total * x;
    } else if constexpr (HWY_ARCH_X86 && std::is_same_v<T, float>) {
      // It has the bits of an addition, which on AMD's processors would share its units with the conversions.
      return hn::MulAdd(x, constant<VecOf<Total>>(1), total);
    } else {
      return total + x;
    }
  }

  template <int kRows, int kVectors>
  HWY_INLINE static void advance_vectors(Total* totals, const T* in, T* out, const Course& course) {
    constexpr int64_t kCount = kLanesOf<Total>;
    const hn::Rebind<T, TagOf<Total>> tag;
    VecOf<Total> held[kVectors];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) held[v] = WholeOf<Total>::load(totals + v * kCount);
    SARDONYX_UNROLL for (int row = 0; row < kRows; ++row) {
      const auto take = [&](int v) SARDONYX_LAMBDA {
        const auto x = hn::LoadU(tag, in + row * course.in_step + v * kCount);
        if constexpr (std::is_same_v<T, Total>) {
          return held[v] = combined(held[v], x);
        } else {
          return hn::DemoteTo(tag, held[v] = combined(held[v], hn::PromoteTo(TagOf<Total>(), x)));
        }
      };
      T* const to = out + row * course.out_step;
      if constexpr (std::is_same_v<T, Total> || kVectors == 1) {
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(take(v), tag, to + v * kCount);
      } else {
#if HWY_TARGET != HWY_SCALAR
        SARDONYX_UNROLL for (int v = 0; v < kVectors; v += 2)
            WholeOf<T>::store(hn::Combine(TagOf<T>(), take(v + 1), take(v)), to + v * kCount);
#endif
      }
    }
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) WholeOf<Total>::store(held[v], totals + v * kCount);
  }

  /// Takes several rows at once, so that the totals go through memory less often.
  template <int kRows>
  HWY_INLINE static void advance_rows(Total* totals, const T* in, T* out, const Course course,
                                      int64_t count) {
    int64_t i = 0;
    // With a single lane, Highway's conversion would make an infinity finite.
    if constexpr (kLanesOf<Total> > 1) {
      constexpr int64_t kLine = 64 / sizeof(T);
      // The processor does not see that adjacent rows are one stream, so the next ones are fetched as that.
      const bool is_dense = !std::is_same_v<T, Total> && course.in_step == count && course.out_step == count;
      for (; i + kLine <= count; i += kLine) {
        for (int row = 0; is_dense && row < kRows; ++row) {
          const size_t ahead = (kRows * (count + i) + row * kLine) * sizeof(T);
          __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(in) + ahead));
          __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(out) + ahead));
        }
        advance_vectors<kRows, kLine / kLanesOf<Total>>(totals + i, in + i, out + i, course);
      }
      for (; i + kLanesOf<Total> <= count; i += kLanesOf<Total>)
        advance_vectors<kRows, 1>(totals + i, in + i, out + i, course);
    }
    for (; i < count; ++i) {
      for (int row = 0; row < kRows; ++row)
        out[row * course.out_step + i] = advance(totals[i], in[row * course.in_step + i]);
    }
  }

  static void columns(const Lines& given) {
    constexpr int64_t kTogether = 1024;
    const Lines job = given;
    const Course course(job, job.in_pitch, job.out_pitch);
    if (job.count < kTileUnit) return without_vectors(job, course, 1, 1);
    HWY_ALIGN Total totals[kTogether];
    for (int64_t first = 0; first < job.count; first += kTogether) {
      const int64_t count = HWY_MIN(kTogether, job.count - first);
      const T* in = static_cast<const T*>(job.in) + first;
      T* out = static_cast<T*>(job.out) + first;
      for (int64_t i = 0; i < count; ++i) totals[i] = kEmpty;
      for (int64_t i = 0; i < count && job.settings.is_exclusive; ++i) out[course.empty_total + i] = kEmpty;
      in += course.in_start;
      out += course.out_start;
      int64_t step = 0;
      for (; step + 2 <= course.steps; step += 2)
        advance_rows<2>(totals, in + step * course.in_step, out + step * course.out_step, course, count);
      if (step < course.steps)
        advance_rows<1>(totals, in + step * course.in_step, out + step * course.out_step, course, count);
    }
  }
};

template <class T>
LineKernel kernel_of(LineFunction function) {
  const bool adds = function == LineFunction::kCumSum;
  return {.rows = adds ? Scan<T, false>::rows : Scan<T, true>::rows,
          .columns = adds ? Scan<T, false>::columns : Scan<T, true>::columns,
          .longest_short_line = 4,
          .fewest_columns = 2};
}

}  // namespace

LineKernel find_scan(LineFunction function, DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return kernel_of<float>(function);
#ifndef SARDONYX_BASELINE
    case DType::kFloat64: return kernel_of<double>(function);
    case DType::kInt32:
    case DType::kUInt32: return kernel_of<uint32_t>(function);
    case DType::kInt64:
    case DType::kUInt64: return kernel_of<uint64_t>(function);
#endif
    default: return {};
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
