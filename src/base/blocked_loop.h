#pragma once

#include <cstdint>

namespace sardonyx {

/// out[i] = element(i) for i in [0, count), where `element` never reads `out`. The work is cut into blocks of
/// a fixed length, since those are the only loops that compilers vectorise at -O2.
template <class T, class Element>
[[gnu::always_inline]] inline void generate_blocked(T* __restrict out, int64_t count, Element element) {
  constexpr int kBlock = 16;
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
#if !defined(__clang__)
#pragma GCC ivdep
#endif
    for (int j = 0; j < kBlock; ++j) out[i + j] = element(i + j);
  }
  for (; i < count; ++i) out[i] = element(i);
}

}  // namespace sardonyx
