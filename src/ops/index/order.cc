#include "ops/index/order.h"

#include <algorithm>
#include <array>

#include "base/shape.h"

namespace sardonyx {
namespace {

// The counts of more digits would not stay in the first cache.
constexpr int kMostDigitBits = 11;

uint64_t distance_from(int64_t least, int64_t key) {
  return static_cast<uint64_t>(key) - static_cast<uint64_t>(least);
}

}  // namespace

void KeySorter::sort(std::span<Keyed> items) {
  const int64_t count = std::ssize(items);
  meter_.count(count);
  if (count <= kFewItems) {
    for (int64_t i = 1; i < count; ++i) insert_in_order(items.data(), i, items[i]);
    return;
  }
  int64_t least = items.front().key;
  int64_t greatest = least;
  for (const Keyed& item : items) {
    least = std::min(least, item.key);
    greatest = std::max(greatest, item.key);
  }
  const auto bits = static_cast<int>(std::bit_width(distance_from(least, greatest)));
  const int widest = std::min(static_cast<int>(std::bit_width(items.size())), kMostDigitBits);
  const int64_t passes = ceil_div(bits, widest);
  if (passes == 0) return;
  const auto digit_bits = static_cast<int>(ceil_div(bits, passes));
  if (spare_.size() < items.size()) spare_.resize(items.size());
  std::span<Keyed> sorted = items;
  std::span<Keyed> unused(spare_.data(), items.size());
  for (int shift = 0; shift < bits; shift += digit_bits) {
    sort_by_digit(sorted, unused.data(), least, shift, digit_bits);
    std::swap(sorted, unused);
  }
  if (sorted.data() != items.data()) std::ranges::copy(sorted, items.begin());
}

void KeySorter::sort_by_digit(std::span<const Keyed> from, Keyed* to, int64_t least, int shift,
                              int digit_bits) {
  const size_t digits = size_t{1} << digit_bits;
  const auto digit_of = [=](const Keyed& item) {
    return distance_from(least, item.key) >> shift & (digits - 1);
  };
  std::array<size_t, size_t{1} << kMostDigitBits> places;  // NOLINT(*-member-init): only some are used.
  std::fill_n(places.begin(), digits, 0);
  for (const Keyed& item : from) ++places[digit_of(item)];
  for (size_t digit = 0, place = 0; digit < digits; ++digit) place += std::exchange(places[digit], place);
  constexpr size_t kItemsBetweenCounts = 1 << 16;
  for (size_t first = 0; first < from.size(); first += kItemsBetweenCounts) {
    const std::span<const Keyed> part =
        from.subspan(first, std::min(kItemsBetweenCounts, from.size() - first));
    meter_.count(std::ssize(part));
    for (const Keyed item : part) to[places[digit_of(item)]++] = item;
  }
}

}  // namespace sardonyx
