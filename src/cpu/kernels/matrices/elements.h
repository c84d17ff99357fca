#pragma once

#include <type_traits>

#include "cpu/kernels/first_lanes.h"
#include "cpu/kernels/typed_simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

/// Vectors of one element type, as products need them.
template <class T>
struct MatrixElements {
  using Element = T;
  using ElementTag = TagOf<T>;
  using Vector = VecOf<T>;
  static constexpr int64_t kCount = kLanesOf<T>;
  static constexpr int64_t kWords = sizeof(T) / sizeof(Word);

  HWY_INLINE static const T* at(const Word* words) { return reinterpret_cast<const T*>(words); }
  HWY_INLINE static T* at(Word* words) { return reinterpret_cast<T*>(words); }

  HWY_INLINE static Vector zero() { return hn::Zero(ElementTag()); }
  HWY_INLINE static Vector splat(T value) { return hn::Set(ElementTag(), value); }
  HWY_INLINE static Vector load(const T* from) { return hn::LoadU(ElementTag(), from); }
  HWY_INLINE static void store(Vector v, T* to) { hn::StoreU(v, ElementTag(), to); }

  /// The first `count` lanes, which may be all. The others are zero.
  HWY_INLINE static Vector load(const T* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(ElementTag(), count), ElementTag(), from);
#else
    if (count == kCount) return load(from);
    T lanes[kCount] = {};
    SARDONYX_UNROLL for (int i = 0; i < kCount - 1; ++i) lanes[i] = i < count ? from[i] : T{};
    return load(lanes);
#endif
  }

  HWY_INLINE static void store(Vector v, T* to, int64_t count) {
    if (count == kCount) return store(v, to);
    store_first_lanes(v, ElementTag(), to, count);
  }

  HWY_INLINE static void add_term(Vector& sum, Vector left, Vector right) {
    if constexpr (std::is_integral_v<T>) {
      sum = sum + left * right;
    } else {
      sum = hn::MulAdd(left, right, sum);
    }
  }

  /// Stores `count` sums as a Destination asks. `column` counts elements.
  HWY_INLINE static void finish(Vector sums, const Destination& out, int64_t row, int64_t column,
                                int64_t count) {
    if (out.bias) sums = sums + load(at(out.bias) + column, count);
    if (out.addend) sums = sums + load(at(out.addend + row * out.addend_pitch) + column, count);
    if constexpr (std::is_same_v<T, float>) sums = clamp(sums, splat(out.lowest), splat(out.highest));
    store(sums, at(out.data + row * out.pitch) + column, count);
  }

  /// The same for rows of sums in memory, whose last vectors are read whole.
  HWY_NOINLINE static void finish_rows(const T* sums, int64_t pitch, int64_t rows, int64_t columns,
                                       const Destination& given, int64_t first_row, int64_t first_column) {
    // A copy stays in registers, since no store can change it.
    const Destination out = given;
    for (int64_t column = 0; column < columns; column += kCount) {
      const int64_t count = HWY_MIN(kCount, columns - column);
      for (int64_t row = 0; row < rows; ++row)
        finish(load(sums + row * pitch + column), out, first_row + row, first_column + column, count);
    }
  }
};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
