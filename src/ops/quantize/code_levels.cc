#include "ops/quantize/code_levels.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "base/short_vector.h"

namespace sardonyx {

CodeLevels::CodeLevels(std::span<const float> levels, Order order) {
  const int bits = std::countr_zero(levels.size());
  const int codes = 8 / bits;
  shift_ = std::countr_zero(static_cast<unsigned>(codes));
  for (size_t byte = 0; byte < table_.size(); ++byte) {
    for (int i = 0; i < codes; ++i) {
      const int place = order == Order::kLowBitsFirst ? i : codes - 1 - i;
      table_[byte][i] = levels[byte >> place * bits & (levels.size() - 1)];
    }
  }
}

CodeLevels CodeLevels::whole_numbers(int bits) {
  std::vector<float> levels(size_t{1} << bits);
  std::iota(levels.begin(), levels.end(), 0.0F);
  return {levels, Order::kLowBitsFirst};
}

void CodeLevels::decode(const uint8_t* bytes, int64_t first, int64_t count, float zero_point, float scale,
                        float* out) const {
  constexpr int64_t kLanes = kShortLanes<float>;
  int64_t done = 0;
  const auto decode_singly = [&](int64_t end) {
    for (; done < end; ++done) out[done] = (at(bytes, first + done) - zero_point) * scale;
  };
  decode_singly(std::min(count, -first & (kLanes - 1)));
  const uint8_t* next = bytes + ((first + done) >> shift_);
  const auto entry = [&](int i) { return load_short(table_[next[i]].data()); };
  const auto decode_vectors = [&](int bytes_of_vector, auto levels) {
#pragma GCC unroll 4
    for (; done + kLanes <= count; done += kLanes, next += bytes_of_vector)
      store_short((levels() - zero_point) * scale, out + done);
  };
  if (shift_ == 2) {
    decode_vectors(1, [&] { return entry(0); });
  } else if (shift_ == 1) {
    decode_vectors(2, [&] { return pick_short<0, 1, 4, 5>(entry(0), entry(1)); });
  } else {
    decode_vectors(4, [&] {
      return pick_short<0, 1, 4, 5>(pick_short<0, 4, 1, 5>(entry(0), entry(1)),
                                    pick_short<0, 4, 1, 5>(entry(2), entry(3)));
    });
  }
  decode_singly(count);
}

}  // namespace sardonyx
