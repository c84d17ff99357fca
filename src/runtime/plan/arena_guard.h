#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sardonyx/value.h"

namespace sardonyx {

/// Values share one arena, which would hide a kernel's overrun from AddressSanitizer. In such a build, only
/// what is allowed may be touched while this exists.
class ArenaGuard {
 public:
#ifdef __SANITIZE_ADDRESS__
  static constexpr bool kIsEnabled = true;
#else
  static constexpr bool kIsEnabled = false;
#endif

  explicit ArenaGuard(std::span<const std::byte> arena);
  ArenaGuard(const ArenaGuard&) = delete;
  ArenaGuard& operator=(const ArenaGuard&) = delete;
  ~ArenaGuard();

  void allow(const std::byte* start, size_t bytes) const;
  /// Takes null too. With a `pitch`, the tensor's rows lie that many elements apart.
  void allow(const Value* value, int64_t pitch = 0) const;

 private:
  std::span<const std::byte> arena_;
};

}  // namespace sardonyx
