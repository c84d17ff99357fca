#pragma once

// A fold reduces elements to one, in any order. It starts from start(), adds a vector of elements with
// take(), and puts two partial results together with join().

#include <limits>

#include "cpu/kernels/typed_simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

/// Independent chains that hide the latency of an addition.
inline constexpr int kFoldChains = 4;
/// A long sum is the sum of blocks of this many terms, so that its rounding error grows slowly.
inline constexpr int64_t kFoldBlock = 128;

template <class D, class V, class Join>
HWY_INLINE auto join_lanes([[maybe_unused]] D tag, V v, [[maybe_unused]] const Join& join) {
#if HWY_TARGET == HWY_SCALAR
  return hn::GetLane(v);
#else
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<D> half;
    return join_lanes(half, join(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), join);
  }
#endif
}

template <class T>
struct Sum {
  using Lane = T;
  using V = VecOf<T>;
  static constexpr bool kIgnoresRepeats = false;

  HWY_INLINE static V start() { return constant<V>(0); }
  HWY_INLINE static V take(V total, V x) { return total + x; }
  HWY_INLINE static V join(V a, V b) { return a + b; }
  HWY_INLINE static T across_lanes(V v) {
    return join_lanes(TagOf<T>(), v, [](auto a, auto b) SARDONYX_LAMBDA { return a + b; });
  }
};

template <class T>
struct SumOfSquares : Sum<T> {
  HWY_INLINE static VecOf<T> take(VecOf<T> total, VecOf<T> x) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::MulAdd(x, x, total);
    } else {
      return total + x * x;
    }
  }
};

template <class T>
struct SumOfMagnitudes : Sum<T> {
  HWY_INLINE static VecOf<T> take(VecOf<T> total, VecOf<T> x) { return total + hn::Abs(x); }
};

/// NaN beats every number.
template <class T, bool kIsGreatest>
struct Extreme {
  using Lane = T;
  using V = VecOf<T>;
  using Limits = std::numeric_limits<T>;
  static constexpr bool kIgnoresRepeats = true;

  HWY_INLINE static V start() {
    if constexpr (std::is_floating_point_v<T>) {
      return constant<V>(kIsGreatest ? -Limits::infinity() : Limits::infinity());
    } else {
      return constant<V>(kIsGreatest ? Limits::lowest() : Limits::max());
    }
  }
  HWY_INLINE static V take(V best, V x) { return join(best, x); }
  HWY_INLINE static V join(V a, V b) {
    if constexpr (std::is_floating_point_v<T>) {
      return nan_where(hn::IsNaN(b), kIsGreatest ? at_least(a, b) : at_most(a, b));
    } else {
      return kIsGreatest ? hn::Max(a, b) : hn::Min(a, b);
    }
  }
  HWY_INLINE static T across_lanes(V v) {
    if constexpr (std::is_floating_point_v<T>) {
      if (HWY_UNLIKELY(!hn::AllFalse(TagOf<T>(), hn::IsNaN(v)))) return Limits::quiet_NaN();
    }
    return join_lanes(TagOf<T>(), v, [](auto a, auto b) SARDONYX_LAMBDA {
      return kIsGreatest ? hn::Max(a, b) : hn::Min(a, b);
    });
  }
};

template <class T>
using Greatest = Extreme<T, true>;
template <class T>
using Least = Extreme<T, false>;

/// Folds the vectors that value(offset, access) gives for a row.
template <class Fold, class Source>
HWY_INLINE typename Fold::Lane fold_row(int64_t length, const Source& value) {
  using T = typename Fold::Lane;
  constexpr int64_t kWidth = kLanesOf<T>;
  constexpr int64_t kRound = kFoldChains * kWidth;
  VecOf<T> total = Fold::start();
  int64_t done = 0;
  while (done + kRound <= length) {
    VecOf<T> chains[kFoldChains] = {Fold::start(), Fold::start(), Fold::start(), Fold::start()};
    for (int64_t round = 0; round < kFoldBlock && done + kRound <= length; ++round, done += kRound) {
      SARDONYX_UNROLL for (int c = 0; c < kFoldChains; ++c) chains[c] =
          Fold::take(chains[c], value(done + c * kWidth, WholeOf<T>{}));
    }
    total = Fold::join(total, Fold::join(Fold::join(chains[0], chains[1]), Fold::join(chains[2], chains[3])));
  }
  for (; done + kWidth <= length; done += kWidth) total = Fold::take(total, value(done, WholeOf<T>{}));
  if (done < length) {
    const PartOf<T> part{static_cast<size_t>(length - done)};
    total = Fold::take(total, part.fill_rest(value(done, part), Fold::start()));
  }
  return Fold::across_lanes(total);
}

template <class Fold, class T>
HWY_INLINE T fold_elements(const T* in, int64_t length) {
  return fold_row<Fold>(length, [in](int64_t i, auto access) SARDONYX_LAMBDA { return access.load(in + i); });
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
