#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <vector>

#include "base/interruption.h"

// Sorting by integer keys, so that one sort serves every type.
namespace sardonyx {

template <class T>
using OrderKey = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

/// An integer that orders as the value does, with both zeros equal and every NaN above all. Its complement
/// orders the other way.
template <class T>
OrderKey<T> order_key(T value) {
  using Key = OrderKey<T>;
  constexpr Key kGreatest = std::numeric_limits<Key>::max();
  const auto bits = std::bit_cast<Key>(value);
  if constexpr (std::is_floating_point_v<T>) {
    // Masks in place of branches let loops over this become vector code.
    const Key magnitude = bits & kGreatest;
    const Key sign = bits >> std::numeric_limits<Key>::digits;
    const Key nan = -Key{magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity())};
    return (((magnitude ^ sign) - sign) & ~nan) | (kGreatest & nan);
  } else {
    return std::is_signed_v<T> ? bits : bits ^ ~kGreatest;
  }
}

/// A search for few values among many can rule out this many with one test.
inline constexpr int64_t kSkippedBlock = 16;

/// Whether `holds` is true of each value of such a block. It becomes vector code.
template <class T, class Test>
bool holds_for_block(const T* values, Test holds) {
  OrderKey<T> all = -1;
#pragma GCC unroll 4
  for (int64_t i = 0; i < kSkippedBlock; ++i) all &= -OrderKey<T>{holds(values[i])};
  return all != 0;
}

struct Keyed {
  int64_t key;
  int64_t position;
};

/// Puts `item` in its place among the `count` sorted ones before it, after any with an equal key.
inline void insert_in_order(Keyed* items, int64_t count, Keyed item) {
  for (; count > 0 && items[count - 1].key > item.key; --count) items[count] = items[count - 1];
  items[count] = item;
}

/// A stable sort in linear time. It keeps its working memory from one call to the next.
class KeySorter {
 public:
  /// Up to this many items, inserting each in turn is faster.
  static constexpr int64_t kFewItems = 32;

  void sort(std::span<Keyed> items);

 private:
  /// Orders by `digit_bits` bits of each key's distance from `least`, from bit `shift` on.
  void sort_by_digit(std::span<const Keyed> from, Keyed* to, int64_t least, int shift, int digit_bits);

  std::vector<Keyed> spare_;
  WorkMeter meter_;
};

}  // namespace sardonyx
