#pragma once

#include "cpu/kernels/bytes/codes.h"

#if defined(SARDONYX_AVX512_VNNI) || defined(SARDONYX_AVX2_VNNI) || defined(SARDONYX_NEON_DOT)
#define SARDONYX_BYTE_DOT
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
#define SARDONYX_BYTE_PAIRS
#endif

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

#if defined(SARDONYX_BYTE_DOT)
/// Adds to each lane the four products of its bytes. Those of `left` are unsigned on x86, and signed on Arm.
HWY_INLINE void add_byte_dot(IntVec& sum, IntVec left, IntVec right) {
#if defined(SARDONYX_AVX512_VNNI)
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#elif defined(SARDONYX_AVX2_VNNI)
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
#elif defined(SARDONYX_NEON_DOT)
  asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(left.raw), "w"(right.raw));
#endif
}
#endif

/// Adds to each lane the products of its two pairs of int16s, in place and in program order.
HWY_INLINE void add_short_products(IntVec& sum, IntVec left, IntVec right) {
#if defined(SARDONYX_AVX512_VNNI)
  asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#elif defined(SARDONYX_AVX2_VNNI)
  asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
#elif HWY_TARGET == HWY_SCALAR
  const auto half = [](IntVec word, int shift) { return int32_t{static_cast<int16_t>(word.raw >> shift)}; };
  sum += splat_int(half(left, 0) * half(right, 0) + half(left, 16) * half(right, 16));
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  IntVec pairs;
  asm volatile("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(left.raw), "v"(right.raw));
#elif HWY_ARCH_X86
  sum += IntVec{_mm_madd_epi16(left.raw, right.raw)};
#else
  const int16x8_t a = vreinterpretq_s16_s32(left.raw);
  const int16x8_t b = vreinterpretq_s16_s32(right.raw);
  sum += IntVec(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
#endif
}

void depthwise_row_of_codes(const DepthwiseRow& job, const Coding& input);
void depthwise_windows(const CodeWindows& job);
extern const RoundedRowKernels kRoundedRowKernels;
#if defined(SARDONYX_BYTE_PAIRS)
extern const BytePairKernels kBytePairKernels;
#endif
#if !defined(SARDONYX_BYTE_DOT)
extern const IntegerWinogradKernels kIntegerWinogradKernels;
#endif

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
