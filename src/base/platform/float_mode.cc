#include "base/platform/float_mode.h"

namespace sardonyx {
namespace {

using Bits = FloatMode::Bits;

#if defined(__x86_64__)
constexpr Bits kStandard = 0x1f80;
constexpr Bits kFlushes = 0x8040;
Bits read_register() { return __builtin_ia32_stmxcsr(); }
void write_register(Bits mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr Bits kStandard = 0;
constexpr Bits kFlushes = 1 << 24;
Bits read_register() {
  Bits mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_register(Bits mode) { asm volatile("msr fpcr, %0" ::"r"(mode)); }
#else
constexpr Bits kStandard = 0;
constexpr Bits kFlushes = 0;
Bits read_register() { return 0; }
void write_register(Bits /*mode*/) {}
#endif

}  // namespace

Bits FloatMode::standard() { return kStandard; }
Bits FloatMode::flushing() { return kStandard | kFlushes; }
Bits FloatMode::current() { return read_register(); }

FloatMode::FloatMode(Bits mode) : outer_(read_register()) {
  if (mode != outer_) write_register(mode);
}

FloatMode::~FloatMode() {
  if (read_register() != outer_) write_register(outer_);
}

}  // namespace sardonyx
