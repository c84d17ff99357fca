#include "cpu/kernels/depthwise_rows.h"
#include "cpu/kernels/integer/dot.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// The upper half of each weight is zero, so that of an input does not count.
struct Codes {
  using Element = uint8_t;

  template <class Access>
  HWY_INLINE Vec load(const uint8_t* from, Access access) const {
    return hn::BitCast(Tag(), hn::Xor(load_codes(from, access), sign) - zero_point);
  }
  HWY_INLINE static void add_product(Vec& sum, Vec input, Vec weight) {
    IntVec total = hn::BitCast(IntTag(), sum);
    add_short_products(total, hn::BitCast(IntTag(), input), hn::BitCast(IntTag(), weight));
    sum = hn::BitCast(Tag(), total);
  }

  IntVec sign;
  IntVec zero_point;
};

#if HWY_TARGET != HWY_SCALAR
/// Interleaving works within 16 bytes, so the lanes of a vector are four channels out of every sixteen.
template <class Lanes>
HWY_INLINE void store_by_fours(Lanes tag, hn::Vec<Lanes> sums, int32_t* to) {
  if constexpr (hn::MaxLanes(Lanes()) == 4) {
    hn::StoreU(sums, tag, to);
  } else {
    const hn::Half<Lanes> half;
    store_by_fours(half, hn::LowerHalf(half, sums), to);
    store_by_fours(half, hn::UpperHalf(half, sums), to + CodeWindows::channel_of(0, hn::MaxLanes(half)));
  }
}

template <bool kIsSigned>
HWY_INLINE void sum_windows_of_codes(const CodeWindows job) {
  constexpr int kVectors = CodeWindows::kBlockVectors;
  constexpr int64_t kBlock = kVectors * kLanes;
  const hn::ScalableTag<uint8_t> tag;
  const auto none = hn::Zero(tag);
  const uint8_t* const* const taps_end = job.taps + 2 * job.tap_pairs;
  for (int64_t pixel = 0; pixel < job.pixels; ++pixel) {
    const Word* weights = job.weights;
    for (int64_t next = 0; next < job.channels; next += kBlock) {
      const int64_t channel = HWY_MIN(next, job.channels - kBlock);
      const auto load = [&, offset = pixel * job.input_step + channel](const uint8_t* tap) SARDONYX_LAMBDA {
        const auto codes = hn::LoadU(tag, tap + offset);
        return kIsSigned ? hn::Xor(codes, hn::Set(tag, 0x80)) : codes;
      };
      IntVec sums[kVectors];
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = splat_int(0);
      for (const uint8_t* const* taps = job.taps; taps != taps_end; taps += 2, weights += kBlock) {
        const auto first = load(taps[0]);
        const auto second = load(taps[1]);
        const auto low = hn::InterleaveLower(tag, first, second);
        const auto high = hn::InterleaveUpper(tag, first, second);
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
          const auto both = v < 2 ? low : high;
          const auto shorts =
              v % 2 == 0 ? hn::InterleaveLower(tag, both, none) : hn::InterleaveUpper(tag, both, none);
          add_short_products(sums[v], hn::BitCast(IntTag(), shorts),
                             hn::BitCast(IntTag(), Whole::load(weights + v * kLanes)));
        }
      }
      int32_t* out = job.sums + pixel * job.channels + channel;
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
          store_by_fours(IntTag(), sums[v], out + CodeWindows::channel_of(v, 0));
    }
  }
}
#endif

}  // namespace

void depthwise_windows([[maybe_unused]] const CodeWindows& job) {
#if HWY_TARGET != HWY_SCALAR
  job.is_signed ? sum_windows_of_codes<true>(job) : sum_windows_of_codes<false>(job);
#endif
}

void depthwise_row_of_codes(const DepthwiseRow& job, const Coding& input) {
  const int32_t sign = input.is_signed ? 0x80 : 0;
  depthwise_row_of(Codes{splat_int(sign), splat_int(input.zero + sign)}, job);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
