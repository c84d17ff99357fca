#pragma once

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

/// Stores fewer lanes than the vector has. It goes by halves, since AMD's processors take a dozen cycles for
/// a masked store of AVX2's, and older instruction sets have none.
template <class Lanes, class T>
HWY_INLINE void store_first_lanes(hn::Vec<Lanes> v, Lanes tag, T* to, int64_t count) {
  constexpr int64_t kHalf = hn::MaxLanes(Lanes()) / 2;
  if constexpr (kHalf * sizeof(T) >= 32) {
    hn::BlendedStore(v, hn::FirstN(tag, count), tag, to);
  } else if constexpr (kHalf > 0) {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<Lanes> half;
    auto rest = hn::LowerHalf(half, v);
    if (count >= kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, v);
      to += kHalf;
      count -= kHalf;
    }
    store_first_lanes(rest, half, to, count);
#endif
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
