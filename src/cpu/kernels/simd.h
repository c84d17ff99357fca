#pragma once

// The vectors of the instruction set that this file is being compiled for. Kernels lie between
// HWY_BEFORE_NAMESPACE() and HWY_AFTER_NAMESPACE(), in the namespace sardonyx::cpu::SARDONYX_ISA.

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/kernels/kernels.h"

// Highway 1.0 knows none of the extensions, so the kernels' own functions add them to its target. Arm's dot
// products are written as assembly with an `.arch` directive, since compilers disagree on their target.
#if defined(SARDONYX_AVX512_VNNI)
#undef HWY_TARGET_STR
#define HWY_TARGET_STR HWY_TARGET_STR_AVX3 ",avx512vnni"
#elif defined(SARDONYX_AVX2_VNNI)
#undef HWY_TARGET_STR
#define HWY_TARGET_STR HWY_TARGET_STR_AVX2 ",avxvnni"
#endif

/// For lambdas, which do not inherit the instruction set on every compiler.
#define SARDONYX_LAMBDA HWY_ATTR __attribute__((always_inline))
/// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define SARDONYX_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
inline constexpr int64_t kLanes = hn::MaxLanes(Tag());
inline constexpr int kRegisters = HWY_ARCH_ARM_A64 || kLanes == 16 ? 32 : 16;

HWY_INLINE Vec splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Vec zero() { return hn::Zero(Tag()); }
HWY_INLINE float sum_of_lanes(Vec v) { return hn::GetLane(hn::SumOfLanes(Tag(), v)); }

/// sum += a * b, in place and in program order. Left to themselves, compilers reorder an unrolled loop of
/// these until the sums no longer fit x86's registers.
HWY_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// Access to a whole vector.
struct Whole {
  HWY_INLINE static Vec load(const float* from) { return hn::LoadU(Tag(), from); }
  HWY_INLINE static void store(Vec v, float* to) { hn::StoreU(v, Tag(), to); }
  HWY_INLINE static Vec fill_rest(Vec v, Vec /*filler*/) { return v; }
};

/// Access to the first lanes of a vector. The others load as zero.
struct Part {
  HWY_INLINE Vec load(const float* from) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#else
    float lanes[kLanes] = {};
    std::memcpy(lanes, from, count * sizeof(float));
    return Whole::load(lanes);
#endif
  }
  HWY_INLINE void store(Vec v, float* to) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    hn::BlendedStore(v, hn::FirstN(Tag(), count), Tag(), to);
#else
    float lanes[kLanes];
    Whole::store(v, lanes);
    std::memcpy(to, lanes, count * sizeof(float));
#endif
  }
  HWY_INLINE Vec fill_rest(Vec v, Vec filler) const {
    return hn::IfThenElse(hn::FirstN(Tag(), count), v, filler);
  }

  size_t count;
};

/// Calls body(offset, access) for each vector of a row, from `first` on.
template <class Body>
HWY_INLINE void for_vectors(int64_t length, const Body& body, int64_t first = 0) {
  int64_t offset = first;
  for (; offset + kLanes <= length; offset += kLanes) body(offset, Whole{});
  if (offset < length) body(offset, Part{static_cast<size_t>(length - offset)});
}

// A NaN in x stays. On x86, a maximum or minimum with a NaN is its second operand.
#if HWY_ARCH_X86
HWY_INLINE Vec at_least(Vec x, Vec bound) { return hn::Max(bound, x); }
HWY_INLINE Vec at_most(Vec x, Vec bound) { return hn::Min(bound, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec bound) { return hn::IfThenElse(x < bound, bound, x); }
HWY_INLINE Vec at_most(Vec x, Vec bound) { return hn::IfThenElse(x > bound, bound, x); }
#endif
HWY_INLINE Vec clamp(Vec x, Vec lowest, Vec highest) { return at_most(at_least(x, lowest), highest); }

/// All bits set, which is a NaN, where x is NaN; elsewhere zero.
HWY_INLINE Vec nan_bits(Vec x) { return hn::VecFromMask(Tag(), hn::IsNaN(x)); }
/// NaN if either is.
HWY_INLINE Vec greater_of(Vec a, Vec b) { return hn::Or(at_least(a, b), nan_bits(b)); }
HWY_INLINE Vec lesser_of(Vec a, Vec b) { return hn::Or(at_most(a, b), nan_bits(b)); }

/// Stores one vector of sums as a Destination asks.
template <class Access>
HWY_INLINE void finish(Vec sums, const Destination& out, int64_t row, int64_t column, Access access) {
  if (out.bias) sums += access.load(out.bias + column);
  if (out.addend) sums += access.load(out.addend + row * out.addend_pitch + column);
  access.store(clamp(sums, splat(out.lowest), splat(out.highest)), out.data + row * out.pitch + column);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
