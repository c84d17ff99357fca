#pragma once

#include <cstdint>
#include <cstring>

// The compiler's own vectors of 16 bytes, for portable loops that it would not vectorise by itself.
namespace sardonyx {

template <class T>
struct ShortVectorOf {
  using Type [[gnu::vector_size(16)]] = T;
};
template <class T>
using ShortVector = typename ShortVectorOf<T>::Type;

template <class T>
inline constexpr int64_t kShortLanes = sizeof(ShortVector<T>) / sizeof(T);

template <class T>
ShortVector<T> load_short(const T* from) {
  ShortVector<T> vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class T>
void store_short(ShortVector<T> vector, T* to) {
  std::memcpy(to, &vector, sizeof(vector));
}

/// The numbered lanes of `a` followed by `b`.
template <int... kLane>
ShortVector<float> pick_short(ShortVector<float> a, ShortVector<float> b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, ShortVector<int32_t>{kLane...});
#endif
}

}  // namespace sardonyx
