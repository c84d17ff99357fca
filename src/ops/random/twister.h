#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <span>

namespace sardonyx {

/// The Mersenne Twister, with the stream of std::mt19937. It works on whole blocks, in loops that compilers
/// vectorise.
class Twister {
 public:
  explicit Twister(uint32_t seed);
  explicit Twister(std::seed_seq& sequence);

  /// Values in [0, 1), each made of the leading bits of two words.
  void fill(std::span<double> values);

 private:
  static constexpr int kWords = 624;
  static constexpr int kValues = kWords / 2;

  void advance();

  std::array<uint32_t, kWords> state_{};
  std::array<double, kValues> values_{};
  int64_t used_ = kValues;
};

}  // namespace sardonyx
