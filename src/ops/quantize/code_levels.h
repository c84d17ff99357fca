#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace sardonyx {

/// Decodes codes of 2, 4 or 8 bits that share bytes, each of which names a level. A table gives the levels of
/// a whole byte at once.
class CodeLevels {
 public:
  enum class Order : uint8_t { kLowBitsFirst, kHighBitsFirst };

  /// There are 4, 16 or 256 levels, which tells the width of a code.
  CodeLevels(std::span<const float> levels, Order order);
  /// Codes that stand for themselves, lowest bits first.
  static CodeLevels whole_numbers(int bits);

  float at(const uint8_t* bytes, int64_t index) const {
    return table_[bytes[index >> shift_]][index & ((1 << shift_) - 1)];
  }
  /// out[i] = (at(bytes, first + i) - zero_point) * scale
  void decode(const uint8_t* bytes, int64_t first, int64_t count, float zero_point, float scale,
              float* out) const;

 private:
  static constexpr int kMostCodesInByte = 4;

  /// The logarithm of the number of codes in a byte.
  int shift_;
  std::array<std::array<float, kMostCodesInByte>, 256> table_{};
};

}  // namespace sardonyx
