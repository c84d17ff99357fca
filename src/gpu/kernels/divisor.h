#pragma once

#include <bit>
#include <cstdint>

namespace sardonyx::gpu {

/// A length that kernels divide by. A GPU has no instruction for that, so the host prepares a multiplication.
struct Divisor {
  /// The multiplication serves the dividends below this.
  static constexpr int64_t kLimit = int64_t{1} << 31;

  Divisor() = default;
  Divisor(int64_t length) : value(length) {  // NOLINT(google-explicit-constructor)
    if (length >= kLimit) {
      shift = 31;
    } else if (length > 1) {
      shift = std::bit_width(static_cast<uint32_t>(length - 1));
      multiplier = static_cast<uint32_t>((((int64_t{1} << shift) - length) << 32) / length + 1);
    }
  }

  int64_t value = 0;
  uint32_t multiplier = 0;
  uint32_t shift = 0;
};

}  // namespace sardonyx::gpu
