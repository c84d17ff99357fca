#include "cpu/kernels/integer/rounded_rows.h"

#include "cpu/kernels/integer/dot.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace rounded {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && !defined(SARDONYX_BYTE_DOT)
constexpr bool kSaturatesPairs = true;
#else
constexpr bool kSaturatesPairs = false;
#endif
constexpr int kVectors = kRoundedPanelVectors;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int kTileRows = kRegisters == 32 ? 4 : 2;
constexpr float kGreatestCode = 127;

/// Adds to each lane the four products of its bytes. Only on Arm are the weights signed.
HWY_INLINE void add_byte_products(IntVec& sum, IntVec weights, IntVec codes) {
#if defined(SARDONYX_BYTE_DOT)
  add_byte_dot(sum, weights, codes);
#elif HWY_TARGET == HWY_SCALAR
  for (int shift = 0; shift < 32; shift += 8)
    sum.raw += (weights.raw >> shift & 0xFF) * static_cast<int8_t>(codes.raw >> shift);
#elif HWY_ARCH_ARM
  const int8x16_t a = vreinterpretq_s8_s32(weights.raw);
  const int8x16_t b = vreinterpretq_s8_s32(codes.raw);
  sum.raw = vpadalq_s16(sum.raw, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#elif HWY_TARGET <= HWY_AVX2
  IntVec pairs;
  asm volatile("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(weights.raw), "v"(codes.raw), "v"(splat_int(0x00010001).raw));
#else
  sum += IntVec{_mm_madd_epi16(_mm_maddubs_epi16(weights.raw, codes.raw), _mm_set1_epi16(1))};
#endif
}

// A pair of products with weights of up to 255 fits 16 bits if its codes add up to at most 128 either way, as
// any two of opposite signs do. Flipping a weight's bits and negating its code takes 255 times the code from
// the product. The second weight of each pair is stored so, since neighbouring codes tend to have the same
// sign.
constexpr uint32_t kSecondBytes = 0xFF00FF00;

/// Negates the bytes that have their bits set in `chosen`, and adds what they were to `sums`.
HWY_INLINE IntVec negate_second_codes(IntVec words, IntVec chosen, IntVec& sums) {
  const IntVec taken = hn::And(words, chosen);
  const IntVec low = hn::ShiftRight<24>(hn::ShiftLeft<16>(taken));
  const IntVec high = hn::ShiftRight<24>(taken);
  sums += low + high;
  return hn::Or(hn::Xor(words, taken), hn::Or(hn::And(hn::ShiftLeft<8>(hn::Neg(low)), splat_int(0xFF00)),
                                              hn::ShiftLeft<24>(hn::Neg(high))));
}

/// The bits of the second code of each pair that could saturate.
HWY_INLINE IntVec unsafe_codes(IntVec words) {
  constexpr int32_t kSafeSum = 128;
  const auto of_pair = [&]<int kShift>() SARDONYX_LAMBDA {
    const IntVec sum = hn::ShiftRight<24>(hn::ShiftLeft<24 - kShift>(words)) +
                       hn::ShiftRight<24>(hn::ShiftLeft<16 - kShift>(words));
    return hn::IfThenElseZero(hn::Abs(sum) > splat_int(kSafeSum), hn::ShiftLeft<kShift>(splat_int(0xFF00)));
  };
  return hn::Or(of_pair.template operator()<0>(), of_pair.template operator()<16>());
}

/// In a row of normal numbers, few words have an unsafe code, and it becomes a spare. Otherwise the weights
/// of such codes are flipped back as they are loaded.
void make_pairs_safe(int64_t words, RoundedRow& row) {
  const auto word_at = [&](int64_t first) SARDONYX_LAMBDA { return hn::LoadU(IntTag(), row.words + first); };
  IntVec negated = splat_int(0);
  int64_t unsafe = 0;
  for (int64_t first = 0; first < words; first += kLanes) {
    const IntVec all =
        negate_second_codes(word_at(first), splat_int(static_cast<int32_t>(kSecondBytes)), negated);
    hn::StoreU(all, IntTag(), row.words + first);
    unsafe += static_cast<int64_t>(hn::CountTrue(IntTag(), unsafe_codes(all) != splat_int(0)));
  }
  constexpr int64_t kLeastWordsOfSpare = 4;
  auto* flips = unsafe * kLeastWordsOfSpare > words ? reinterpret_cast<int32_t*>(row.spares) : nullptr;
  int64_t count = 0;
  for (int64_t first = 0; unsafe != 0 && first < words; first += kLanes) {
    const IntVec all = word_at(first);
    const IntVec chosen = unsafe_codes(all);
    if (flips) {
      hn::StoreU(negate_second_codes(all, chosen, negated), IntTag(), row.words + first);
      hn::StoreU(chosen, IntTag(), flips + first);
      continue;
    }
    hn::StoreU(hn::AndNot(chosen, all), IntTag(), row.words + first);
    int32_t lanes[kLanes];
    hn::StoreU(hn::And(chosen, all), IntTag(), lanes);
    SARDONYX_UNROLL for (int i = 0; i < kLanes; ++i) {
      row.spares[count] = {.position = static_cast<int32_t>(first + i), .codes = lanes[i]};
      count += lanes[i] != 0;
    }
  }
  row.spare_count = count;
  row.flips = flips;
  row.shortfall = UINT8_MAX * hn::GetLane(hn::SumOfLanes(IntTag(), negated));
}

void round_row(const float* values, int64_t length, RoundedRow& row) {
  // As integers, the magnitudes keep their order, and NaN is the greatest.
  IntVec greatest = hn::Zero(IntTag());
  for_vectors(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    greatest = hn::Max(greatest, hn::BitCast(IntTag(), hn::Abs(access.load(values + i))));
  });
  const float magnitude = hn::GetLane(hn::BitCast(Tag(), hn::MaxOfLanes(IntTag(), greatest)));
  // A smaller range would have no finite reciprocal.
  constexpr float kLeastRange = 0x1p-112F;
  const float range = HWY_MAX(magnitude, kLeastRange);
  row.scale = magnitude < kInfinity ? range / kGreatestCode : std::numeric_limits<float>::quiet_NaN();

  const int64_t words = (length + 3) / 4;
  hn::StoreU(hn::Zero(IntTag()), IntTag(), row.words + (words - 1) / kLanes * kLanes);
  const Vec factor = splat(kGreatestCode / range);
  const Encoder encoder({.lowest = -INT8_MAX, .highest = INT8_MAX, .is_signed = true});
  for_groups<4>(length, [&]<int kCount>(int64_t i, auto access) SARDONYX_LAMBDA {
    Vec steps[kCount];
    SARDONYX_UNROLL for (int v = 0; v < kCount; ++v) steps[v] = access.load(values + i + v * kLanes) * factor;
    encoder.store(steps, reinterpret_cast<uint8_t*>(row.words) + i, Whole{});
  });
  IntVec sums = hn::Zero(IntTag());
  for (int64_t i = 0; i < words; i += kLanes)
    add_byte_products(sums, splat_int(0x01010101), hn::LoadU(IntTag(), row.words + i));
  row.sum = hn::GetLane(hn::SumOfLanes(IntTag(), sums));
  row.spare_count = 0;
  row.flips = nullptr;
  row.shortfall = 0;
  if (kSaturatesPairs) make_pairs_safe(words, row);
}

/// Turns sums into values. `out` is that of their first row, and of `column`.
template <int kRows, int kCount, class Access>
HWY_INLINE void finish_sums(const IntVec (&sums)[kRows][kCount], const RoundedRow* rows,
                            const WeightPanels& weights, int64_t column, const Destination& out,
                            Access access) {
  Vec values[kRows][kCount];
  for_tile<kRows, kCount>([&](int r, int v) SARDONYX_LAMBDA {
    const IntVec zeros = hn::LoadU(IntTag(), weights.zeros + column + v * kLanes);
    values[r][v] = hn::ConvertTo(Tag(), sums[r][v] - splat_int(rows[r].sum) * zeros) *
                   Whole::load(weights.scales + column + v * kLanes) * splat(rows[r].scale);
  });
  const auto add = [&](const float* matrix, int64_t pitch) SARDONYX_LAMBDA {
    if (!matrix) return;
    for_tile<kRows, kCount>(
        [&](int r, int v) SARDONYX_LAMBDA { values[r][v] += access.load(matrix + r * pitch + v * kLanes); });
  };
  add(out.bias, 0);
  add(out.addend, out.addend_pitch);
  for_tile<kRows, kCount>([&, data = out.data, pitch = out.pitch](int r, int v)
                              SARDONYX_LAMBDA { access.store(values[r][v], data + r * pitch + v * kLanes); });
}

/// For a row of the last panel, if that has idle columns.
HWY_NOINLINE void finish_ragged_row(const int32_t* sums, const RoundedRow& row, const WeightPanels& weights,
                                    int64_t column, const Destination& out) {
  for (int64_t i = 0; column + i < weights.columns; i += kLanes) {
    const IntVec vector[1][1] = {{hn::LoadU(IntTag(), sums + i)}};
    const Part access{static_cast<size_t>(HWY_MIN(kLanes, weights.columns - column - i))};
    finish_sums(vector, &row, weights, column + i, out.at(0, i), access);
  }
}

/// `out` is that of the tile's first row and column. Of several panels, all are whole.
template <int kRows, int kPanels, bool kFlips>
HWY_INLINE void multiply_tile(const RoundedRow* rows, const WeightPanels& weights, int64_t column,
                              const Destination& out) {
  constexpr int kCount = kPanels * kVectors;
  const Word* const panel = weights.words + column * weights.depth;
  const auto load = [panel_size = kWidth * weights.depth](const Word* line, int v) SARDONYX_LAMBDA {
    return hn::BitCast(IntTag(), Whole::load(line + v / kVectors * panel_size + v % kVectors * kLanes));
  };
  prefetch_tile<kRows, kCount>(out.data, out.pitch);
  IntVec sums[kRows][kCount];
  for_tile<kRows, kCount>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = splat_int(rows[r].shortfall); });
  const int32_t* words[kRows];
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) words[r] = rows[r].words;
  const Word* line = panel;
#pragma GCC unroll 4
  for (int64_t position = 0, depth = weights.depth; position < depth; ++position, line += kWidth) {
    IntVec codes[kRows];
    IntVec flips[kRows];
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
      codes[r] = splat_int(words[r][position]);
      flips[r] = splat_int(kFlips ? rows[r].flips[position] : 0);
    }
    SARDONYX_UNROLL for (int v = 0; v < kCount; ++v) {
      const IntVec bytes = load(line, v);
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r)
          add_byte_products(sums[r][v], kFlips ? hn::Xor(bytes, flips[r]) : bytes, codes[r]);
    }
  }
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
    for (int64_t i = 0; kSaturatesPairs && !kFlips && i < rows[r].spare_count; ++i) {
      const SpareWord& spare = rows[r].spares[i];
      SARDONYX_UNROLL for (int v = 0; v < kCount; ++v)
          add_byte_products(sums[r][v], load(panel + spare.position * kWidth, v), splat_int(spare.codes));
    }
  }

  if (kPanels > 1 || column + kWidth <= weights.columns)
    return finish_sums(sums, rows, weights, column, out, Whole{});
  int32_t spilled[kRows][kWidth];
  for_tile<kRows, kVectors>(
      [&](int r, int v) SARDONYX_LAMBDA { hn::StoreU(sums[r][v], IntTag(), spilled[r] + v * kLanes); });
  for (int r = 0; r < kRows; ++r) finish_ragged_row(spilled[r], rows[r], weights, column, out.at(r, 0));
}

template <int kRows, int kPanels = 1>
HWY_INLINE void multiply_rows(const RoundedRow* rows, const WeightPanels& weights, int64_t column,
                              const Destination& out) {
  kSaturatesPairs && rows->flips ? multiply_tile<kRows, kPanels, true>(rows, weights, column, out)
                                 : multiply_tile<kRows, kPanels, false>(rows, weights, column, out);
}

void multiply(const RoundedRow* rows, int64_t count, const WeightPanels& weights, const Destination& out,
              bool goes_backwards) {
  // A lone row waits for the cache, which delivers two streams faster than one.
  const int64_t doubled = count == 1 ? weights.columns / (2 * kWidth) : 0;
  for (int64_t pair = 0; pair < doubled; ++pair) {
    const int64_t column = (goes_backwards ? doubled - 1 - pair : pair) * 2 * kWidth;
    multiply_rows<1, 2>(rows, weights, column, out.at(0, column));
  }
  const int64_t panels = (weights.columns + kWidth - 1) / kWidth - 2 * doubled;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const int64_t column = (2 * doubled + (goes_backwards ? panels - 1 - panel : panel)) * kWidth;
    for (int64_t row = 0; row < count;) {
      bool is_whole = row + kTileRows <= count;
      for (int r = 1; kSaturatesPairs && is_whole && r < kTileRows; ++r)
        is_whole = !rows[row + r].flips == !rows[row].flips;
      is_whole ? multiply_rows<kTileRows>(rows + row, weights, column, out.at(row, column))
               : multiply_rows<1>(rows + row, weights, column, out.at(row, column));
      row += is_whole ? kTileRows : 1;
    }
  }
}

}  // namespace
}  // namespace rounded

const RoundedRowKernels kRoundedRowKernels{
    .has_signed_weights = HWY_ARCH_ARM && HWY_TARGET != HWY_SCALAR,
    .flipped_bits = rounded::kSaturatesPairs ? rounded::kSecondBytes : 0,
    .round_row = rounded::round_row,
    .multiply = rounded::multiply};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
