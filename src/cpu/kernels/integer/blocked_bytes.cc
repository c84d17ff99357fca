// Weights that are quantised in blocks, times rows that are rounded to bytes in the same blocks.

#include "cpu/kernels/blocked/blocked_records.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace blocked {
namespace {

#if defined(SARDONYX_AVX512_VNNI) || defined(SARDONYX_AVX2_VNNI)
constexpr bool kTakesWholeBytes = true;
#else
// Other dot products saturate, or take both operands as signed, so 8-bit codes go in two halves.
constexpr bool kTakesWholeBytes = false;
#endif
constexpr int kTileRows = kRegisters == 32 ? 4 : 2;

/// Adds to each lane the four products of its unsigned bytes in `codes` and its signed ones in `left`.
HWY_INLINE void add_dot(Words& sums, Words codes, Words left) {
#if defined(SARDONYX_AVX512_VNNI)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(left.raw));
#elif defined(SARDONYX_AVX2_VNNI)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(codes.raw), "x"(left.raw));
#elif defined(SARDONYX_NEON_DOT)
  asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(codes.raw), "w"(left.raw));
#elif HWY_TARGET == HWY_SCALAR
  for (int shift = 0; shift < 32; shift += 8)
    sums.raw += (codes.raw >> shift & 0xFF) * static_cast<int8_t>(left.raw >> shift);
#elif HWY_ARCH_ARM
  const int8x16_t a = vreinterpretq_s8_s32(codes.raw);
  const int8x16_t b = vreinterpretq_s8_s32(left.raw);
  sums.raw = vpadalq_s16(sums.raw, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#elif HWY_TARGET == HWY_AVX3
  sums += Words{_mm512_madd_epi16(_mm512_maddubs_epi16(codes.raw, left.raw), _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
  sums += Words{_mm256_madd_epi16(_mm256_maddubs_epi16(codes.raw, left.raw), _mm256_set1_epi16(1))};
#else
  sums += Words{_mm_madd_epi16(_mm_maddubs_epi16(codes.raw, left.raw), _mm_set1_epi16(1))};
#endif
}

HWY_INLINE Words broadcast_word(const int8_t* bytes) {
  int32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return hn::Set(WordTag(), word);
}

template <int kRows, class Body>
HWY_INLINE void for_tile(const Body& body) {
  SARDONYX_UNROLL for (int row = 0; row < kRows; ++row) {
    for_bundle([&](int vector) SARDONYX_LAMBDA { body(row, vector); });
  }
}

/// Adds the products of one row of words, or of the part of their bytes that `pick` leaves.
template <int kRows, class Pick>
HWY_INLINE void add_row(Words (&sums)[kRows][kBundleVectors], const std::byte* words, const int8_t* left,
                        int64_t pitch, const Pick& pick) {
  Words codes[kBundleVectors];
  for_bundle([&](int v) SARDONYX_LAMBDA { codes[v] = pick(load_vector_of<int32_t>(words, v)); });
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
    const Words four = broadcast_word(left + r * pitch);
    for_bundle([&](int v) SARDONYX_LAMBDA { add_dot(sums[r][v], codes[v], four); });
  }
}

/// Adds the products of a block's codes.
template <int kBits, int kRows>
HWY_INLINE void add_block(Words (&sums)[kRows][kBundleVectors], const std::byte* words, const int8_t* left,
                          int64_t block, int64_t pitch) {
  const auto low = [](Words all) SARDONYX_LAMBDA { return low_halves(all); };
  const auto high = [](Words all) SARDONYX_LAMBDA { return high_halves(all); };
  if constexpr (kBits == 8 && !kTakesWholeBytes) {
    for (int64_t k = 0; k < block; k += 4)
      add_row(sums, words + k / 4 * kWordRowBytes, left + k, pitch, high);
    for_tile<kRows>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = hn::ShiftLeft<4>(sums[r][v]); });
  }
  const int8_t* const end = left + block;
  do {
    prefetch_beyond(words, kWordRowBytes);
    if constexpr (kBits == 8 && kTakesWholeBytes) {
      add_row(sums, words, left, pitch, [](Words all) SARDONYX_LAMBDA { return all; });
    } else {
      add_row(sums, words, left, pitch, low);
    }
    if constexpr (kBits == 4) add_row(sums, words, left + 4, pitch, high);
    words += kWordRowBytes;
    left += 32 / kBits;
  } while (left != end);
}

template <int kBits, int kRows>
HWY_NOINLINE void multiply_tile(const BlockedMatrix& matrix, const std::byte* record, const int8_t* left,
                                const BlockSummary* summaries, int64_t columns, const Destination& out) {
  const int64_t blocks = matrix.blocks;
  Vec totals[kRows][kBundleVectors];
  for_tile<kRows>([&](int r, int v) SARDONYX_LAMBDA { totals[r][v] = zero(); });
  for (int64_t index = 0; index < blocks; ++index, record += matrix.record_bytes, left += matrix.block) {
    prefetch_beyond(record, matrix.codes_offset);
    Words sums[kRows][kBundleVectors];
    for_tile<kRows>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = hn::Zero(WordTag()); });
    add_block<kBits>(sums, record + matrix.codes_offset, left, matrix.block, blocks * matrix.block);
    for_bundle([&](int v) SARDONYX_LAMBDA {
      const Vec scales = load_scales(matrix, record, v);
      const Vec zero_points = load_zero_points(matrix, record, v);
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
        const BlockSummary& summary = summaries[r * blocks + index];
        const Vec centred =
            hn::NegMulAdd(zero_points, splat(summary.sum_of_codes), hn::ConvertTo(Tag(), sums[r][v]));
        totals[r][v] = hn::MulAdd(centred, scales * splat(summary.scale), totals[r][v]);
      }
    });
  }
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) finish_bundle(totals[r], out, r, columns);
}

/// Takes the rows from `row` on, in tiles of this height and then of half of it.
template <int kBits, int kRows = kTileRows>
HWY_INLINE void multiply_bundle(const BlockedMatrix& matrix, const std::byte* record, const RoundedRows& left,
                                int64_t row, int64_t columns, const Destination& out) {
  for (; row + kRows <= left.count; row += kRows) {
    multiply_tile<kBits, kRows>(matrix, record, left.codes + row * matrix.blocks * matrix.block,
                                left.summaries + row * matrix.blocks, columns, out.at(row, 0));
  }
  if constexpr (kRows > 1) multiply_bundle<kBits, kRows / 2>(matrix, record, left, row, columns, out);
}

void multiply(const BlockedMatrix& matrix, const RoundedRows& left, int64_t bundle, int64_t columns,
              const Destination& out) {
  for (int64_t done = 0; done < columns; done += kBundleColumns, ++bundle) {
    if (matrix.bits == 4) {
      multiply_bundle<4>(matrix, matrix.record(bundle, 0), left, 0, columns - done, out.at(0, done));
    } else {
      multiply_bundle<8>(matrix, matrix.record(bundle, 0), left, 0, columns - done, out.at(0, done));
    }
  }
}

/// A block with an infinity or a NaN gets a sum of NaN, which every result of its row then is.
HWY_INLINE BlockSummary round_block(const float* values, int64_t count, int8_t* codes) {
  constexpr float kMostCode = 127;
  // The reciprocal of anything less would overflow.
  constexpr float kLeastMagnitude = 0x1p-120F;
  Vec magnitudes = zero();
  for (int64_t i = 0; i < count; i += kLanes)
    magnitudes = hn::Max(magnitudes, hn::Abs(Whole::load(values + i)));
  const float greatest = hn::GetLane(hn::MaxOfLanes(Tag(), magnitudes));
  const Vec factor = splat(greatest >= kLeastMagnitude ? kMostCode / greatest : 0);
  const hn::Rebind<int8_t, Tag> bytes;
  Vec sums = zero();
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec rounded = hn::Round(Whole::load(values + i) * factor);
    sums += rounded;
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(rounded)), bytes, codes + i);
  }
  return {greatest / kMostCode, sum_of_lanes(sums)};
}

void round_row(const float* row, int64_t depth, int64_t block, int8_t* codes, BlockSummary* summaries) {
  for (; depth >= block; depth -= block, row += block, codes += block)
    *summaries++ = round_block(row, block, codes);
  if (depth == 0) return;
  float filled[kMostBlock] = {};
  std::memcpy(filled, row, depth * sizeof(float));
  *summaries = round_block(filled, block, codes);
}

}  // namespace
}  // namespace blocked

void add_blocked_byte_kernels(Kernels& table) {
  static constexpr BlockedByteKernels kKernels{blocked::round_row, blocked::multiply};
  table.blocked_bytes = &kKernels;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
