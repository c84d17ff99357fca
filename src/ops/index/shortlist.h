#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/shape.h"
#include "ops/index/order.h"

// Two ways to keep the best elements: of one line of any length, and of many short ones at once.
namespace sardonyx {

/// Finds the best k elements of a line in linear time. Among equals, the first wins.
///
/// A short list is kept in order. A long one gathers newcomers, and is sorted and cut when it is full.
template <class T, bool kLargest>
class Shortlist {
 public:
  Shortlist(int64_t k, int64_t length)
      : k_(k),
        length_(length),
        is_short_(k <= KeySorter::kFewItems),
        entries_(std::min(is_short_ ? k : kGrowth * k, length)) {
    const int64_t lanes = round_up(2 * k, kSkippedBlock);
    if (length >= 2 * lanes) lanes_.resize(lanes);
  }

  /// The best has the least.
  static OrderKey<T> key_of(T value) { return kLargest ? ~order_key(value) : order_key(value); }

  /// The best come first.
  std::span<const Keyed> select(const T* line) {
    for (int64_t first = start(line); first < length_; first += kSkippedBlock) {
      const int64_t end = std::min(first + kSkippedBlock, length_);
      const auto is_out = [bar = bar_](T value) { return is_no_better(value, bar); };
      if (end - first == kSkippedBlock && holds_for_block(line + first, is_out)) continue;
      for (int64_t i = first; i < end; ++i) {
        if (!is_no_better(line[i], bar_) && key_of(line[i]) < key_of(bar_)) admit(line, i);
      }
    }
    if (!is_sorted_) prune(line);
    return std::span(entries_).first(k_);
  }

 private:
  static constexpr int64_t kGrowth = 3;
  static constexpr T kWorst = kLargest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();

  /// False for NaN, which is left to the keys.
  static bool is_no_better(T value, T other) { return kLargest ? value <= other : value >= other; }
  /// Passes over a `value` that is NaN.
  static T better(T best, T value) { return (kLargest ? value > best : value < best) ? value : best; }
  static Keyed entry_of(const T* line, int64_t position) {
    return {.key = key_of(line[position]), .position = position};
  }

  /// Sets the first bar, and returns how many elements that has dealt with.
  int64_t start(const T* line) {
    if (const std::optional<T> bar = lanes_.empty() ? std::nullopt : just_worse_than(reached_by_k(line))) {
      bar_ = *bar;
      count_ = 0;
      is_sorted_ = true;
      return 0;
    }
    count_ = std::ssize(entries_);
    for (int64_t i = 0; i < count_; ++i) entries_[i] = entry_of(line, i);
    prune(line);
    return std::ssize(entries_);
  }

  /// A value that k elements reach and not many more, or else kWorst. Starting from it spares the search most
  /// of its unpredictable branches. The line is dealt out to lanes, and the k-th best lane's best is such a
  /// value.
  T reached_by_k(const T* line) {
    const int64_t lanes = std::ssize(lanes_);
    std::ranges::fill(lanes_, kWorst);
    for (int64_t first = 0, lane = 0; first + kSkippedBlock <= length_; first += kSkippedBlock) {
      improve_lanes(&lanes_[lane], line + first);
      lane = lane + kSkippedBlock < lanes ? lane + kSkippedBlock : 0;
    }
    if (k_ == 1)
      return std::reduce(lanes_.begin(), lanes_.end(), kWorst, [](T a, T b) { return better(a, b); });
    if (is_short_) return kth_lane_by_counting();
    for (int64_t lane = 0; lane < lanes; ++lane) entries_[lane] = entry_of(lanes_.data(), lane);
    sorter_.sort(std::span(entries_).first(lanes));
    return lanes_[entries_[k_ - 1].position];
  }

  static void improve_lanes(T* __restrict lanes, const T* __restrict block) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kSkippedBlock; ++i) lanes[i] = better(lanes[i], block[i]);
  }

  T kth_lane_by_counting() const {
    T found = kWorst;
    for (const T value : lanes_) {
      OrderKey<T> as_good = 0;
      for (size_t first = 0; first < lanes_.size(); first += kSkippedBlock) {
        const T* others = &lanes_[first];
#pragma GCC unroll 4
        for (int64_t i = 0; i < kSkippedBlock; ++i) as_good += is_no_better(value, others[i]);
      }
      found = better(found, as_good >= k_ ? value : kWorst);
    }
    return found;
  }

  static std::optional<T> just_worse_than(T value) {
    if (value == kWorst) return std::nullopt;
    if constexpr (std::is_integral_v<T>) {
      return kLargest ? value - 1 : value + 1;
    } else {
      // The margin is never a denormal, which a processor may be told to take for zero.
      const T margin =
          std::max(std::abs(value) * std::numeric_limits<T>::epsilon(), std::numeric_limits<T>::min());
      const T worse = kLargest ? value - margin : value + margin;
      if (std::isnan(worse) || is_no_better(value, worse)) return std::nullopt;
      return worse;
    }
  }

  void admit(const T* line, int64_t position) {
    if (is_short_) {
      count_ = std::min(count_ + 1, k_);
      insert_in_order(entries_.data(), count_ - 1, entry_of(line, position));
      if (count_ == k_) bar_ = line[entries_.back().position];
    } else {
      entries_[count_++] = entry_of(line, position);
      is_sorted_ = false;
      if (count_ == std::ssize(entries_)) prune(line);
    }
  }

  void prune(const T* line) {
    sorter_.sort(std::span(entries_).first(count_));
    count_ = k_;
    is_sorted_ = true;
    bar_ = line[entries_[k_ - 1].position];
  }

  int64_t k_;
  int64_t length_;
  bool is_short_;
  std::vector<Keyed> entries_;
  int64_t count_ = 0;
  bool is_sorted_ = true;
  /// What a newcomer has to beat.
  T bar_{};
  /// Empty if the line is too short for them.
  std::vector<T> lanes_;
  KeySorter sorter_;
};

/// The best few keys of many lines at once, with a lane of a vector for each line and no branch on a key.
template <class Key>
class ParallelLists {
 public:
  static constexpr int64_t kMostLines = 128;
  /// The oldest vectors cannot compare wide keys, which makes each further place costly.
  static constexpr int64_t kMostPlaces = sizeof(Key) == 4 ? 8 : 1;

  explicit ParallelLists(int64_t k) : k_(k) {}

  /// Where the next key of each line goes before offer().
  Key* newcomers() { return newcomers_.data(); }

  /// Positions count up from 0. Each place keeps the better of its entry and the newcomer, and passes on the
  /// other.
  void offer(Key position, int64_t lines) {
    for (int64_t first = 0; first < lines; first += kBlock) {
      std::array<Key, kBlock> keys;
      std::array<Key, kBlock> positions;
      // Once a newcomer has found its place, all the entries after it move down.
      std::array<Key, kBlock> moves{};
      std::copy_n(&newcomers_[first], kBlock, keys.begin());
      positions.fill(position);
      for (int64_t place = 0; place < k_ && place <= position; ++place) {
        const Key is_empty = -Key{place == position};
        Key* held_keys = &keys_[place][first];
        Key* held_positions = &positions_[place][first];
#pragma GCC unroll 4
        for (int64_t i = 0; i < kBlock; ++i) {
          moves[i] |= is_empty | -Key{keys[i] < held_keys[i]};
          swap_if(moves[i], keys[i], held_keys[i]);
          swap_if(moves[i], positions[i], held_positions[i]);
        }
      }
    }
  }

  int64_t position(int64_t place, int64_t line) const { return positions_[place][line]; }

 private:
  static constexpr int64_t kBlock = 8;

  static void swap_if(Key mask, Key& a, Key& b) {
    const Key difference = (a ^ b) & mask;
    a ^= difference;
    b ^= difference;
  }

  int64_t k_;
  std::array<Key, kMostLines> newcomers_{};
  Key keys_[kMostPlaces][kMostLines]{};
  Key positions_[kMostPlaces][kMostLines]{};
};

}  // namespace sardonyx
