#pragma once

// The types in which numbers are stored that are multiplied as floats. Each loads a vector of them.

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

using WordTag = hn::Rebind<int32_t, Tag>;

struct Float32Rows {
  using Element = float;
  HWY_INLINE static Vec load(const Element* from) { return Whole::load(from); }
};

struct Float16Rows {
  using Element = uint16_t;
  HWY_INLINE static Vec load(const Element* from) {
#ifdef SARDONYX_BASELINE
    // Without instructions for it, Highway's conversion does not keep infinities.
    const WordTag words;
    const auto bits = hn::PromoteTo(words, hn::LoadU(hn::Rebind<Element, Tag>(), from));
    const auto size = bits & hn::Set(words, 0x7FFF);
    const auto bias =
        hn::IfThenElse(size > hn::Set(words, 0x7BFF), hn::Set(words, 224 << 23), hn::Set(words, 112 << 23));
    const auto tiny = hn::BitCast(words, hn::ConvertTo(Tag(), size) * splat(0x1p-24F));
    const auto wide = hn::IfThenElse(size < hn::Set(words, 0x400), tiny, hn::ShiftLeft<13>(size) + bias);
    return hn::BitCast(Tag(), wide | hn::ShiftLeft<16>(bits ^ size));
#else
    return hn::PromoteTo(
        Tag(), hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(), reinterpret_cast<const hwy::float16_t*>(from)));
#endif
  }
};

struct Bfloat16Rows {
  using Element = uint16_t;
  HWY_INLINE static Vec load(const Element* from) {
    return hn::BitCast(
        Tag(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), hn::LoadU(hn::Rebind<Element, Tag>(), from))));
  }
};

struct Int8Rows {
  using Element = int8_t;
  HWY_INLINE static Vec load(const Element* from) {
    return hn::ConvertTo(Tag(), hn::PromoteTo(WordTag(), hn::LoadU(hn::Rebind<Element, Tag>(), from)));
  }
};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
