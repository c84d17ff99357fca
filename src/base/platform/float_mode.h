#pragma once

#include <cstdint>

namespace sardonyx {

/// Sets how its thread rounds and treats denormals, and afterwards restores the mode and the flags that it
/// found.
class FloatMode {
 public:
  using Bits = uint64_t;

  /// IEEE 754's defaults, without traps.
  static Bits standard();
  /// The same, but denormals count as zero. Many processors take a hundred times as long over them.
  static Bits flushing();
  static Bits current();

  explicit FloatMode(Bits mode);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

 private:
  Bits outer_;
};

}  // namespace sardonyx
