#include "ops/random/twister.h"

#include <algorithm>

namespace sardonyx {
namespace {

using Standard = std::mt19937;

uint32_t tempered(uint32_t word) {
  word ^= word >> Standard::tempering_u;
  word ^= word << Standard::tempering_s & uint32_t{Standard::tempering_b};
  word ^= word << Standard::tempering_t & uint32_t{Standard::tempering_c};
  return word ^ word >> Standard::tempering_l;
}

}  // namespace

Twister::Twister(uint32_t seed) {
  for (uint32_t i = 0; i < kWords; ++i) {
    state_[i] = seed;
    seed = uint32_t{Standard::initialization_multiplier} * (seed ^ seed >> 30) + i + 1;
  }
}

Twister::Twister(std::seed_seq& sequence) { sequence.generate(state_.begin(), state_.end()); }

void Twister::fill(std::span<double> values) {
  while (!values.empty()) {
    if (used_ == kValues) advance();
    const int64_t count = std::min<int64_t>(std::ssize(values), kValues - used_);
    std::copy_n(values_.data() + used_, count, values.data());
    used_ += count;
    values = values.subspan(count);
  }
}

void Twister::advance() {
  constexpr uint32_t kTopBit = 0x80000000;
  constexpr int kShift = Standard::shift_size;
  // The new state follows the old one, so that no index wraps.
  std::array<uint32_t, 2 * kWords> words;  // NOLINT(*-member-init): written before it is read.
  std::ranges::copy(state_, words.begin());
  for (int i = 0; i < kWords; ++i) {
    const uint32_t joined = (words[i] & kTopBit) | (words[i + 1] & ~kTopBit);
    words[kWords + i] = words[i + kShift] ^ joined >> 1 ^ (-(joined & 1) & uint32_t{Standard::xor_mask});
  }
  std::copy_n(words.begin() + kWords, kWords, state_.begin());
  for (int i = 0; i < kWords; ++i) words[i] = tempered(words[kWords + i]);
  for (size_t i = 0; i < kValues; ++i) {
    // 27 bits and 26 fill a double. Only signed integers convert in vectors.
    const auto high = static_cast<int32_t>(words[2 * i] >> 5);
    const auto low = static_cast<int32_t>(words[2 * i + 1] >> 6);
    values_[i] = high * 0x1p-27 + low * 0x1p-53;
  }
  used_ = 0;
}

}  // namespace sardonyx
