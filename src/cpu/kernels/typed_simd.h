#pragma once

// What simd.h has for floats, for vectors of any element type.

#include <type_traits>

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

template <class T>
using TagOf = hn::ScalableTag<T>;
template <class T>
using VecOf = hn::Vec<TagOf<T>>;
template <class V>
using LaneOf = hn::TFromD<hn::DFromV<V>>;
template <class T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(TagOf<T>());

using Doubles = VecOf<double>;

template <class V, class Number>
HWY_INLINE V constant(Number value) {
  return hn::Set(hn::DFromV<V>(), static_cast<LaneOf<V>>(value));
}

template <class T>
struct WholeOf {
  HWY_INLINE static VecOf<T> load(const T* from) { return hn::LoadU(TagOf<T>(), from); }
  HWY_INLINE static void store(VecOf<T> v, T* to) { hn::StoreU(v, TagOf<T>(), to); }
  HWY_INLINE static VecOf<T> fill_rest(VecOf<T> v, VecOf<T> /*filler*/) { return v; }
};

/// Access to the first lanes of a vector. The others load as zero.
template <class T>
struct PartOf {
  /// Elsewhere, Highway's masked access touches the whole vector's memory.
  static constexpr bool kHasMasks =
      HWY_ARCH_X86 && (HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4));

  HWY_INLINE VecOf<T> load(const T* from) const {
    if constexpr (kHasMasks) {
      return hn::MaskedLoad(hn::FirstN(TagOf<T>(), count), TagOf<T>(), from);
    } else {
      T lanes[kLanesOf<T>] = {};
      std::memcpy(lanes, from, count * sizeof(T));
      return WholeOf<T>::load(lanes);
    }
  }
  HWY_INLINE void store(VecOf<T> v, T* to) const {
    if constexpr (kHasMasks) {
      hn::BlendedStore(v, hn::FirstN(TagOf<T>(), count), TagOf<T>(), to);
    } else {
      T lanes[kLanesOf<T>];
      WholeOf<T>::store(v, lanes);
      std::memcpy(to, lanes, count * sizeof(T));
    }
  }
  HWY_INLINE VecOf<T> fill_rest(VecOf<T> v, VecOf<T> filler) const {
    return hn::IfThenElse(hn::FirstN(TagOf<T>(), count), v, filler);
  }

  size_t count;
};

/// Access to as much of a vector as a row has left. It costs a branch, but a loop's body is compiled only
/// once.
template <class T>
struct UpTo {
  HWY_INLINE VecOf<T> load(const T* from) const {
    return HWY_LIKELY(left >= kLanesOf<T>) ? WholeOf<T>::load(from) : part().load(from);
  }
  HWY_INLINE void store(VecOf<T> v, T* to) const {
    HWY_LIKELY(left >= kLanesOf<T>) ? WholeOf<T>::store(v, to) : part().store(v, to);
  }
  HWY_INLINE PartOf<T> part() const { return {static_cast<size_t>(left)}; }

  int64_t left;
};

template <class V>
HWY_INLINE V at_least(V x, V bound) {
  return hn::IfThenElse(x < bound, bound, x);
}
template <class V>
HWY_INLINE V at_most(V x, V bound) {
  return hn::IfThenElse(x > bound, bound, x);
}
#if HWY_ARCH_X86
HWY_INLINE Doubles at_least(Doubles x, Doubles bound) { return hn::Max(bound, x); }
HWY_INLINE Doubles at_most(Doubles x, Doubles bound) { return hn::Min(bound, x); }
#endif
HWY_INLINE Doubles clamp(Doubles x, Doubles lowest, Doubles highest) {
  return at_most(at_least(x, lowest), highest);
}

/// NaN where the mask is set, and elsewhere x.
template <class V, class Mask>
HWY_INLINE V nan_where(Mask mask, V x) {
  return hn::Or(x, hn::VecFromMask(hn::DFromV<V>(), mask));
}

/// Applies a function of doubles to vectors of floats, and rounds its result.
template <class Function, class... Floats>
HWY_INLINE Vec through_doubles(const Function& function, Floats... x) {
#if HWY_TARGET == HWY_SCALAR
  // Highway's own conversion would make an infinity finite.
  return splat(static_cast<float>(hn::GetLane(function(hn::PromoteTo(TagOf<double>(), x)...))));
#else
  const hn::Half<Tag> half;
  const Doubles low = function(hn::PromoteTo(TagOf<double>(), hn::LowerHalf(half, x))...);
  const Doubles high = function(hn::PromoteTo(TagOf<double>(), hn::UpperHalf(half, x))...);
  return hn::Combine(Tag(), hn::DemoteTo(half, high), hn::DemoteTo(half, low));
#endif
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
