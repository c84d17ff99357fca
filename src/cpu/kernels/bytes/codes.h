#pragma once

// Vectors of 8-bit codes, with a code in each lane of a Vec.

#include "cpu/kernels/bytes/bytes.h"
#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

using IntTag = hn::RebindToSigned<Tag>;
using IntVec = hn::Vec<IntTag>;
/// A byte for each lane of a Vec.
using CodeTag = hn::Rebind<uint8_t, Tag>;

/// A sum with this has no bits for a fraction, so it rounds to even, and its last bits are the integer's.
inline constexpr float kRounder = 0x1.8p23F;

HWY_INLINE IntVec splat_int(int32_t value) { return hn::Set(IntTag(), value); }

template <class Access>
HWY_INLINE IntVec load_ints(const int32_t* from, Access access) {
  return hn::BitCast(IntTag(), access.load(reinterpret_cast<const float*>(from)));
}

HWY_INLINE IntVec load_codes(const uint8_t* from, Whole /*access*/) {
  return hn::PromoteTo(IntTag(), hn::LoadU(CodeTag(), from));
}

HWY_INLINE IntVec load_codes(const uint8_t* from, Part access) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::PromoteTo(IntTag(), hn::MaskedLoad(hn::FirstN(CodeTag(), access.count), CodeTag(), from));
#else
  uint8_t lanes[kLanes] = {};
  std::memcpy(lanes, from, access.count);
  return load_codes(lanes, Whole{});
#endif
}

/// Stores the last byte of each lane.
HWY_INLINE void store_codes(IntVec codes, uint8_t* to, Whole /*access*/) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(0xFFFF, codes.raw));
#else
  hn::StoreU(hn::TruncateTo(CodeTag(), hn::BitCast(hn::RebindToUnsigned<Tag>(), codes)), CodeTag(), to);
#endif
}

HWY_INLINE void store_codes(IntVec codes, uint8_t* to, Part access) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  _mm512_mask_cvtepi32_storeu_epi8(to, hn::FirstN(Tag(), access.count).raw, codes.raw);
#else
  uint8_t lanes[kLanes];
  store_codes(codes, lanes, Whole{});
  std::memcpy(to, lanes, access.count);
#endif
}

/// A NaN in x gives the bound.
#if HWY_ARCH_X86
HWY_INLINE Vec raised_to(Vec x, Vec bound) { return hn::Max(x, bound); }
HWY_INLINE Vec lowered_to(Vec x, Vec bound) { return hn::Min(x, bound); }
#else
HWY_INLINE Vec raised_to(Vec x, Vec bound) { return hn::IfThenElse(x > bound, x, bound); }
HWY_INLINE Vec lowered_to(Vec x, Vec bound) { return hn::IfThenElse(x < bound, x, bound); }
#endif

/// The vectors of a row that are finished together, which is the width of the widest register tile.
inline constexpr int kGroup = kRegisters == 32 ? 4 : 2;

/// Calls body<kVectors>(offset, access) for each group of vectors of a row. Only a lone vector may be
/// partial.
template <int kVectors = kGroup, class Body>
HWY_INLINE void for_groups(int64_t length, const Body& body, int64_t offset = 0) {
  for (; offset + kVectors * kLanes <= length; offset += kVectors * kLanes)
    body.template operator()<kVectors>(offset, Whole{});
  if (offset == length) return;
  if constexpr (kVectors > 1) {
    for_groups<kVectors == 4 && kGroup == 2 ? 2 : kVectors - 1>(length, body, offset);
  } else {
    body.template operator()<1>(offset, Part{static_cast<size_t>(length - offset)});
  }
}

/// Vector `index` of a group.
template <class Access>
HWY_INLINE Vec load_vector(const float* group, int index, Access access) {
  return access.load(group + index * kLanes);
}

#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
#define SARDONYX_INTERLEAVES_CODES
/// Access to four vectors, each of which has four elements out of every sixteen. Codes are widened and
/// narrowed in that order without crossing between the halves of a vector, which is slow on AMD's processors.
struct Interleaved {};

HWY_INLINE Vec load_vector(const float* group, int index, Interleaved /*access*/) {
  const float* first = group + int64_t{4} * index;
  return Vec{_mm256_loadu2_m128(first + 16, first)};
}
#endif

class Encoder {
 public:
  HWY_INLINE explicit Encoder(const Coding& coding)
      : scale_(splat(coding.scale)),
        lowest_(splat(static_cast<float>(coding.lowest - coding.zero))),
        highest_(splat(static_cast<float>(coding.highest - coding.zero))),
        zero_(splat_int(coding.zero)),
        zero_shorts_(splat_int(static_cast<int32_t>(0x10001U * ((coding.zero - coding.lowest) & 0xFFFF)))),
        lowest_bytes_(splat_int(static_cast<int32_t>(0x01010101U * (coding.lowest & 0xFF)))) {}

  HWY_INLINE Vec in_steps(Vec values) const { return values / scale_; }
  /// A code, less the zero point.
  HWY_INLINE Vec rounded(Vec steps) const { return hn::Round(clamped(steps)); }

  template <int kVectors, class Access>
  HWY_INLINE void store(const Vec (&steps)[kVectors], uint8_t* to, Access access) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    if constexpr (kVectors > 1) return store_packed(steps, to);
#endif
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) store_codes(
        hn::BitCast(IntTag(), clamped(steps[v]) + splat(kRounder)) + zero_, to + v * kLanes, access);
  }
#if defined(SARDONYX_INTERLEAVES_CODES)
  HWY_INLINE void store(const Vec (&steps)[4], uint8_t* to, Interleaved /*access*/) const {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), packed(steps));
  }
#endif

 private:
  HWY_INLINE Vec clamped(Vec steps) const { return hn::Min(raised_to(steps, lowest_), highest_); }

  // Packing saturates at the lowest code, which is also where a NaN ends. It interleaves the vectors by 4
  // lanes.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  template <int kVectors>
  HWY_INLINE void store_packed(const Vec (&steps)[kVectors], uint8_t* to) const {
    const auto ints = [&](int v) SARDONYX_LAMBDA {
      return _mm512_maskz_cvtps_epi32(0xFFFF, at_most(steps[HWY_MIN(v, kVectors - 1)], highest_).raw);
    };
    const __m512i low = _mm512_adds_epi16(_mm512_packs_epi32(ints(0), ints(1)), zero_shorts_.raw);
    const __m512i high =
        kVectors == 2 ? low : _mm512_adds_epi16(_mm512_packs_epi32(ints(2), ints(3)), zero_shorts_.raw);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i codes = _mm512_add_epi8(_mm512_packus_epi16(low, high), lowest_bytes_.raw);
    _mm512_mask_storeu_epi32(to, (1 << 4 * kVectors) - 1,
                             _mm512_maskz_permutexvar_epi32(0xFFFF, order, codes));
  }
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  template <int kVectors>
  HWY_INLINE __m256i packed(const Vec (&steps)[kVectors]) const {
    static_assert(kVectors == 2 || kVectors == 4);
    const auto shorts = [&](int v) SARDONYX_LAMBDA {
      return _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(at_most(steps[v], highest_).raw),
                                                  _mm256_cvtps_epi32(at_most(steps[v + 1], highest_).raw)),
                               zero_shorts_.raw);
    };
    return _mm256_add_epi8(_mm256_packus_epi16(shorts(0), shorts(kVectors - 2)), lowest_bytes_.raw);
  }

  template <int kVectors>
  HWY_INLINE void store_packed(const Vec (&steps)[kVectors], uint8_t* to) const {
    const __m256i codes =
        _mm256_permutevar8x32_epi32(packed(steps), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    if constexpr (kVectors == 2) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(codes));
    } else {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), codes);
    }
  }
#endif

  Vec scale_;
  Vec lowest_;
  Vec highest_;
  IntVec zero_;
  [[maybe_unused]] IntVec zero_shorts_;
  [[maybe_unused]] IntVec lowest_bytes_;
};

class Decoder {
 public:
  /// A code becomes the last bits of 2^23, with its sign bit flipped if it has one.
  HWY_INLINE explicit Decoder(const Coding& coding)
      : bits_(hn::BitCast(IntTag(), splat(0x1p23F + (coding.is_signed ? 128.0F : 0.0F)))),
        zero_(hn::BitCast(Tag(), bits_) + splat(static_cast<float>(coding.zero))),
        scale_(splat(coding.scale)) {}

  HWY_INLINE Vec operator()(IntVec codes) const {
    return (hn::BitCast(Tag(), hn::Xor(codes, bits_)) - zero_) * scale_;
  }

  template <int kVectors, class Access>
  HWY_INLINE void load(const uint8_t* from, Vec (&values)[kVectors], Access access) const {
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) values[v] =
        (*this)(load_codes(from + v * kLanes, access));
  }

#if defined(SARDONYX_INTERLEAVES_CODES)
  HWY_INLINE void load(const uint8_t* from, Vec (&values)[4], Interleaved /*access*/) const {
    const __m256i none = _mm256_setzero_si256();
    const __m256i exponents = _mm256_set1_epi16(0x4B00);
    const __m256i codes = _mm256_xor_si256(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)),
                                           _mm256_shuffle_epi8(bits_.raw, none));
    SARDONYX_UNROLL for (int v = 0; v < 4; ++v) {
      const __m256i shorts = v < 2 ? _mm256_unpacklo_epi8(codes, none) : _mm256_unpackhi_epi8(codes, none);
      const IntVec bits{v % 2 == 0 ? _mm256_unpacklo_epi16(shorts, exponents)
                                   : _mm256_unpackhi_epi16(shorts, exponents)};
      values[v] = (hn::BitCast(Tag(), bits) - zero_) * scale_;
    }
  }
#endif

 private:
  IntVec bits_;
  Vec zero_;
  Vec scale_;
};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
