// Products on AVX-512 BF16, which treats subnormal numbers as zero.

#include "cpu/kernels/float/float_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

struct Pairs : FloatSums {
  HWY_INLINE static void add_product(Vec& sum, Vec left, Vec right) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
};

/// The bfloat16s nearest to the lanes of `low`, and then those of `high`.
HWY_INLINE Vec narrow(Vec low, Vec high) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(low.raw), "v"(high.raw));
  return pairs;
}

void narrow_rows(const float* in, int64_t in_pitch, int64_t rows, int64_t length, Word* out,
                 int64_t out_pitch) {
  const int64_t whole = length / (2 * kLanes) * (2 * kLanes);
  const auto rest = static_cast<size_t>(length - whole);
  const Part low{rest < kLanes ? rest : kLanes};
  const Part high{rest - low.count};
  const Part words{(rest + 1) / 2};
  for (; rows > 0; --rows, in += in_pitch, out += out_pitch) {
    for (int64_t i = 0; i < whole; i += 2 * kLanes)
      Whole::store(narrow(Whole::load(in + i), Whole::load(in + i + kLanes)), out + i / 2);
    if (rest != 0)
      words.store(narrow(low.load(in + whole), high.load(in + whole + low.count)), out + whole / 2);
  }
}

void narrow_two_rows(const float* even, const float* odd, int64_t length, Word* out) {
  const hn::Repartition<uint32_t, Tag> words;
  // Word i takes the halves i and kLanes + i.
  const auto order = hn::Iota(words, 0) * hn::Set(words, 0x10001) + hn::Set(words, kLanes << 16);
  for_vectors(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    const Vec halves = narrow(access.load(even + i), odd ? access.load(odd + i) : zero());
    access.store(
        Vec{_mm512_castsi512_ps(_mm512_permutexvar_epi16(order.raw, _mm512_castps_si512(halves.raw)))},
        out + i);
  });
}

constexpr Bfloat16Kernels kKernels{float_tiles_of<Pairs>(), narrow_rows, narrow_two_rows};

}  // namespace

const Bfloat16Kernels* bfloat16_kernels() { return &kKernels; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
