#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

/// One thread's share of one of a job's Lines. It holds kHeld elements at a time, so a short line is read
/// only once, however many passes are made.
template <class T, bool kIsPacked>
class LineShare {
 public:
  SARDONYX_DEVICE explicit LineShare(const Lines& lines)
      : lines_(lines), lane_(thread_index() & (lines.threads - 1)) {
    const int64_t piece = quotient(global_index(), lines.threads_divisor);
    // Threads beyond the last line stay, with no elements, since the whole warp must shuffle.
    line_ = lesser_of(piece, lines.pieces - 1);
    start_ = take_digit(line_, lines.parts) * lines.part_length;
    length_ = piece < lines.pieces ? lesser_of(lines.part_length, lines.length - start_) : 0;
    int64_t outer = line_;
    const int64_t within = take_digit(outer, lines.inner);
    start_ = (outer * lines.length + start_) * lines.inner.value + within;
  }

  SARDONYX_DEVICE int64_t line() const { return line_; }
  SARDONYX_DEVICE int lane() const { return lane_; }
  /// Of this part of the line.
  SARDONYX_DEVICE int64_t length() const { return length_; }

  /// Combines a value of each of the line's threads, and gives them all the result.
  template <class Combine>
  SARDONYX_DEVICE float combined(float value, const Combine& combine) const {
    if (lines_.threads > kWarp) return over_block(value, combine);
    for (int lanes = lines_.threads / 2; lanes > 0; lanes /= 2)
      value = combine(value, shuffle_xor(value, lanes));
    return value;
  }
  SARDONYX_DEVICE float summed(float value) const {
    return combined(value, [](float a, float b) { return a + b; });
  }

  template <class Body>
  SARDONYX_DEVICE void for_each(const Memory& in, const Body& body) {
    SARDONYX_ROLLED for (int64_t first = 0; first < length_; first += int64_t{kHeld} * lines_.threads) {
      hold(in, first);
      for_held([&](int slot, int item) { body(held_[slot].items[item]); });
    }
  }

  /// Writes function(x) in the place of each x.
  template <class Function>
  SARDONYX_DEVICE void transform(const Memory& in, const Memory& out, const Function& function) {
    SARDONYX_ROLLED for (int64_t first = 0; first < length_; first += int64_t{kHeld} * lines_.threads) {
      hold(in, first);
      for_held([&](int slot, int item) { held_[slot].items[item] = function(held_[slot].items[item]); });
      with_places(
          out, first, [&](Pack<T>& place, int slot) { place = cast_pack<T>(held_[slot]); },
          [&](T& place, int slot, int item) { place = cast_to<T>(held_[slot].items[item]); });
    }
  }

 private:
  static constexpr int kHeld = Lines::kHeld;
  static constexpr int kSlots = kHeld / kPack;

  template <class Body>
  SARDONYX_DEVICE void for_held(const Body& body) const {
    SARDONYX_UNROLLED for (int slot = 0; slot < kSlots; ++slot) {
      if (slot * kPack >= held_count_) return;
      SARDONYX_UNROLLED for (int item = 0; item < kPack; ++item) {
        if (kIsPacked || slot * kPack + item < held_count_) body(slot, item);
      }
    }
  }

  /// The places in memory of what is held. The threads take turns at packs, or else at elements.
  template <class OnPack, class OnElement>
  SARDONYX_DEVICE void with_places(const Memory& memory, int64_t first, const OnPack& on_pack,
                                   const OnElement& on_element) const {
    T* data = static_cast<T*>(memory.data) + start_ + first * lines_.inner.value;
    if constexpr (kIsPacked) {
      SARDONYX_UNROLLED for (int slot = 0; slot < kSlots; ++slot) {
        if (slot * kPack < held_count_)
          on_pack(reinterpret_cast<Pack<T>*>(data)[slot * lines_.threads + lane_], slot);
      }
    } else {
      data += lane_ * lines_.inner.value;
      const int64_t step = lines_.threads * lines_.inner.value;
      for_held([&](int slot, int item) { on_element(data[(slot * kPack + item) * step], slot, item); });
    }
  }

  SARDONYX_DEVICE void hold(const Memory& in, int64_t first) {
    if (first == held_first_) return;
    held_first_ = first;
    const auto rest = static_cast<int>(lesser_of(length_ - first, int64_t{kHeld} * lines_.threads));
    const int turns =
        quotient((kIsPacked ? rest / kPack : rest) + lines_.threads - 1 - lane_, lines_.threads_divisor);
    held_count_ = kIsPacked ? turns * kPack : turns;
    // All the loads are under way before the first is converted.
    Pack<T> packs[kSlots]{};
    T elements[kSlots][kPack]{};
    with_places(
        in, first, [&](const Pack<T>& place, int slot) { packs[slot] = place; },
        [&](T place, int slot, int item) { elements[slot][item] = place; });
    for_held([&](int slot, int item) {
      held_[slot].items[item] = cast_to<float>(kIsPacked ? packs[slot].items[item] : elements[slot][item]);
    });
  }

  const Lines& lines_;
  int lane_;
  int64_t line_;
  int64_t start_;
  int64_t length_;
  int64_t held_first_ = -1;
  int held_count_ = 0;
  Pack<float> held_[kSlots]{};
};

}  // namespace sardonyx::gpu
