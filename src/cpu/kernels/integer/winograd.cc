#include "cpu/kernels/integer/winograd.h"

#include "cpu/kernels/integer/dot.h"

#if !defined(SARDONYX_BYTE_DOT)

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace exact_winograd {
namespace {

using ShortTag = hn::ScalableTag<int16_t>;
using Shorts = hn::Vec<ShortTag>;
using SumTag = hn::RebindToUnsigned<Tag>;
using Sums = hn::Vec<SumTag>;

/// Its results are 2 times too large along each axis.
struct TilesOfTwo {
  static constexpr int kTile = 2;
  static constexpr int kSpareBits = 2;

  HWY_INLINE static void input(Shorts (&d)[4]) {
    const Shorts second = d[1];
    d[0] = d[0] - d[2];
    d[1] = second + d[2];
    d[2] = d[2] - second;
    d[3] = second - d[3];
  }
  HWY_INLINE static void output(Sums (&m)[4]) {
    m[0] = m[0] + m[1] + m[2];
    m[1] = m[1] - m[2] - m[3];
  }
  HWY_INLINE static Sums without_odd_factor(Sums sums) { return sums; }
};

/// With the points 0, ±1 and ±2. Its results are 24 times too large along each axis, so 9 * 2^6 times in all.
struct TilesOfFour {
  static constexpr int kTile = 4;
  static constexpr int kSpareBits = 6;

  HWY_INLINE static void input(Shorts (&d)[6]) {
    const Shorts even_of_one = d[4] - hn::ShiftLeft<2>(d[2]);
    const Shorts odd_of_one = d[3] - hn::ShiftLeft<2>(d[1]);
    const Shorts even_of_two = d[4] - d[2];
    const Shorts odd_of_two = hn::ShiftLeft<1>(d[3] - d[1]);
    d[0] = hn::ShiftLeft<2>(d[0] - d[2]) + even_of_two;
    d[5] = d[5] - d[3] - hn::ShiftLeft<1>(odd_of_two);
    d[1] = even_of_one + odd_of_one;
    d[2] = even_of_one - odd_of_one;
    d[3] = even_of_two + odd_of_two;
    d[4] = even_of_two - odd_of_two;
  }
  /// The factors of 4 that would overflow the transformed weights are here instead.
  HWY_INLINE static void output(Sums (&m)[6]) {
    const Sums even_of_one = hn::ShiftLeft<2>(m[1] + m[2]);
    const Sums odd_of_one = hn::ShiftLeft<2>(m[1] - m[2]);
    const Sums even_of_two = m[3] + m[4];
    const Sums odd_of_two = hn::ShiftLeft<1>(m[3] - m[4]);
    m[0] = m[0] + even_of_one + even_of_two;
    m[1] = odd_of_one + odd_of_two;
    m[2] = even_of_one + hn::ShiftLeft<2>(even_of_two);
    m[3] = odd_of_one + hn::ShiftLeft<2>(odd_of_two + m[5]);
  }
  HWY_INLINE static Sums without_odd_factor(Sums sums) {
    constexpr uint32_t kInverseOfNine = 0x38E38E39;
    static_assert(kInverseOfNine * 9 == 1);
    return sums * hn::Set(SumTag(), kInverseOfNine);
  }
};

template <class Form>
void transform_input(const uint8_t* const* pixels, int64_t channels, const Coding& coding, int16_t* out,
                     int64_t step) {
  constexpr int kSide = Form::kTile + 2;
  constexpr int64_t kCount = hn::MaxLanes(ShortTag());
  const int sign = coding.is_signed ? 0x80 : 0;
  const Shorts flip = hn::Set(ShortTag(), static_cast<int16_t>(sign));
  const Shorts zero_point = hn::Set(ShortTag(), static_cast<int16_t>(coding.zero + sign));
  for (int64_t next = 0; next < channels; next += kCount) {
    // The last vector overlaps the one before it.
    const int64_t first = HWY_MIN(next, channels - kCount);
    Shorts across[kSide][kSide];
    for (int y = 0; y < kSide; ++y) {
      Shorts line[kSide];
      SARDONYX_UNROLL for (int x = 0; x < kSide; ++x) {
        const auto codes = hn::LoadU(hn::Rebind<uint8_t, ShortTag>(), pixels[y * kSide + x] + first);
        line[x] = hn::Xor(hn::PromoteTo(ShortTag(), codes), flip) - zero_point;
      }
      Form::input(line);
      SARDONYX_UNROLL for (int x = 0; x < kSide; ++x) across[y][x] = line[x];
    }
    for (int x = 0; x < kSide; ++x) {
      Shorts line[kSide];
      SARDONYX_UNROLL for (int y = 0; y < kSide; ++y) line[y] = across[y][x];
      Form::input(line);
      SARDONYX_UNROLL for (int y = 0; y < kSide; ++y)
          hn::StoreU(line[y], ShortTag(), out + (y * kSide + x) * step + first);
    }
  }
}

template <class Form>
void transform_output(const int32_t* in, int64_t step, int64_t filters, int32_t* out, int64_t pixel_pitch,
                      int64_t line_pitch) {
  constexpr int kTile = Form::kTile;
  constexpr int kSide = kTile + 2;
  for (int64_t first = 0; first < filters; first += kLanes) {
    Sums across[kSide][kTile];
    for (int y = 0; y < kSide; ++y) {
      Sums line[kSide];
      SARDONYX_UNROLL for (int x = 0; x < kSide; ++x) line[x] =
          hn::BitCast(SumTag(), hn::LoadU(IntTag(), in + (y * kSide + x) * step + first));
      Form::output(line);
      SARDONYX_UNROLL for (int x = 0; x < kTile; ++x) across[y][x] = line[x];
    }
    for (int x = 0; x < kTile; ++x) {
      Sums line[kSide];
      SARDONYX_UNROLL for (int y = 0; y < kSide; ++y) line[y] = across[y][x];
      Form::output(line);
      SARDONYX_UNROLL for (int y = 0; y < kTile; ++y) {
        const IntVec scaled = hn::BitCast(IntTag(), Form::without_odd_factor(line[y]));
        hn::StoreU(hn::ShiftRight<Form::kSpareBits>(scaled), IntTag(),
                   out + y * line_pitch + x * pixel_pitch + first);
      }
    }
  }
}

}  // namespace
}  // namespace exact_winograd

const IntegerWinogradKernels kIntegerWinogradKernels{
    .small = {.tile = exact_winograd::TilesOfTwo::kTile,
              .filter_matrix = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}},
              .result_limit = INT32_MAX >> exact_winograd::TilesOfTwo::kSpareBits,
              .transform_input = exact_winograd::transform_input<exact_winograd::TilesOfTwo>,
              .transform_output = exact_winograd::transform_output<exact_winograd::TilesOfTwo>},
    .large = {.tile = exact_winograd::TilesOfFour::kTile,
              .filter_matrix = {{6, 0, 0}, {-1, -1, -1}, {-1, 1, -1}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}},
              .result_limit = INT32_MAX >> exact_winograd::TilesOfFour::kSpareBits,
              .transform_input = exact_winograd::transform_input<exact_winograd::TilesOfFour>,
              .transform_output = exact_winograd::transform_output<exact_winograd::TilesOfFour>}};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();

#endif
