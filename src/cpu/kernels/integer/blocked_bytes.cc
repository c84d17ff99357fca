// Weights that are quantised in blocks, times rows that are rounded to bytes in the same blocks.

#include "cpu/kernels/blocked/blocked_records.h"
#include "cpu/kernels/integer/dot.h"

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

#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && !defined(SARDONYX_BYTE_DOT)
// A lane's partial sum is two int16s, which saves a third of the instructions. Each of them holds 16 products
// of a 4-bit code and a byte.

/// Adds to each lane's partial sum the four products of its unsigned bytes in `codes` and its signed ones in
/// `left`.
HWY_INLINE void add_dot(Words& sums, Words codes, Words left) {
#if HWY_TARGET <= HWY_AVX2
  // In program order, as accumulate() is.
  Words pairs;
  asm volatile("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
               : "+v"(sums.raw), "=&v"(pairs.raw)
               : "v"(codes.raw), "v"(left.raw));
#else
  sums.raw = _mm_add_epi16(sums.raw, _mm_maddubs_epi16(codes.raw, left.raw));
#endif
}

HWY_INLINE void set_to_dot(Words& sums, Words codes, Words left) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(codes.raw), "v"(left.raw));
#else
  sums.raw = _mm_maddubs_epi16(codes.raw, left.raw);
#endif
}

/// A partial sum as an int32.
HWY_INLINE Words widen(Words sums) {
#if HWY_TARGET == HWY_AVX3
  return Words{_mm512_madd_epi16(sums.raw, _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
  return Words{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(1))};
#else
  return Words{_mm_madd_epi16(sums.raw, _mm_set1_epi16(1))};
#endif
}
#else
HWY_INLINE void add_dot(Words& sums, Words codes, Words left) {
#if defined(SARDONYX_BYTE_DOT)
  add_byte_dot(sums, codes, left);
#elif HWY_TARGET == HWY_SCALAR
  for (int shift = 0; shift < 32; shift += 8)
    sums.raw += (codes.raw >> shift & 0xFF) * static_cast<int8_t>(left.raw >> shift);
#else
  const int8x16_t a = vreinterpretq_s8_s32(codes.raw);
  const int8x16_t b = vreinterpretq_s8_s32(left.raw);
  sums.raw = vpadalq_s16(sums.raw, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
}

HWY_INLINE void set_to_dot(Words& sums, Words codes, Words left) {
  sums = hn::Zero(WordTag());
  add_dot(sums, codes, left);
}

HWY_INLINE Words widen(Words sums) { return sums; }
#endif

/// The most terms of a partial sum.
constexpr int kMostSpan = 32;
constexpr int kTileRows = 6;
/// A core gets half as much again from memory when it reads several distant places in turn.
constexpr int64_t kMostStreams = 4;
constexpr uintptr_t kPrefetchDistance = 1536;

HWY_INLINE Words broadcast_word(const std::byte* bytes) {
  int32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return hn::Set(WordTag(), word);
}

/// Makes the compiler store an array and load it again, rather than spill the sums to make room for it.
HWY_INLINE void keep_in_memory(const void* array) { asm volatile("" : : "r"(array) : "memory"); }

/// Which bits of the words are multiplied in one pass.
enum class Bits : uint8_t { kFourBitCodes, kWholeBytes, kLowHalves, kHighHalves };

/// The integer sums of some rows, and of adjacent vectors of a bundle. They fill the registers, and compilers
/// keep them there only along code that has no branch.
template <int kRows, int kVectors>
class Tile {
 public:
  // An implicit one would lack the instruction set.
  HWY_INLINE Tile() {}  // NOLINT(modernize-use-equals-default)

  /// Calls use(row, vector, sums) with the products of `kSpan` codes.
  template <Bits kBits, int kSpan, class Use>
  HWY_INLINE void multiply(const std::byte* words, const std::byte* left, int64_t pitch, const Use& use) {
    const auto low = [](Words all) SARDONYX_LAMBDA { return low_halves(all); };
    const auto high = [](Words all) SARDONYX_LAMBDA { return high_halves(all); };
    const auto whole = [](Words all) SARDONYX_LAMBDA { return all; };
    constexpr int kStep = kBits == Bits::kFourBitCodes ? 8 : 4;
    SARDONYX_UNROLL for (int k = 0; k < kSpan; k += kStep, words += kWordRowBytes) {
      if constexpr (kBits != Bits::kHighHalves)
        prefetch_beyond<kPrefetchDistance>(words, kVectors * sizeof(Words));
      if constexpr (kBits == Bits::kHighHalves) {
        add_row(words, left + k, pitch, high, k == 0);
      } else if constexpr (kBits == Bits::kWholeBytes) {
        add_row(words, left + k, pitch, whole, k == 0);
      } else {
        add_row(words, left + k, pitch, low, k == 0);
      }
      if constexpr (kBits == Bits::kFourBitCodes) {
        // Loading the words again is cheaper than the registers that would keep them.
        if constexpr (kRows > 1) keep_in_memory(words);
        add_row(words, left + k + 4, pitch, high, false);
      }
    }
    for_each([&](int r, int v) SARDONYX_LAMBDA { use(r, v, widen(sums_[r][v])); });
  }

  template <class Body>
  HWY_INLINE static void for_each(const Body& body) {
    SARDONYX_UNROLL for (int row = 0; row < kRows; ++row) {
      SARDONYX_UNROLL for (int vector = 0; vector < kVectors; ++vector) body(row, vector);
    }
  }

 private:
  /// Adds the products of one row of words, or of the part of their bytes that `pick` leaves.
  template <class Pick>
  HWY_INLINE void add_row(const std::byte* words, const std::byte* left, int64_t pitch, const Pick& pick,
                          bool is_first) {
    Words codes[kVectors];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) codes[v] = pick(load_vector_of<int32_t>(words, v));
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
      const Words four = broadcast_word(left + r * pitch);
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
        is_first ? set_to_dot(sums_[r][v], codes[v], four) : add_dot(sums_[r][v], codes[v], four);
      }
    }
  }

  Words sums_[kRows][kVectors];
};

/// Adds the products of one block of some rows, and of vectors of a bundle from `first` on, to their totals.
/// `kBlock` is zero for any multiple of kMostSpan.
template <int kBits, int kBlock, int kRows, int kVectors>
HWY_INLINE void add_block(const BlockedMatrix& matrix, const std::byte* record, const std::byte* left,
                          int64_t first, float* totals) {
  constexpr bool kInHalves = kBits == 8 && !kTakesWholeBytes;
  constexpr Bits kFirstPass = kInHalves    ? Bits::kLowHalves
                              : kBits == 8 ? Bits::kWholeBytes
                                           : Bits::kFourBitCodes;
  constexpr int kSpan = kBlock == 0 ? kMostSpan : kBlock;
  const int64_t block = kBlock == 0 ? matrix.block : kBlock;
  const int64_t pitch = rounded_row_bytes(matrix);
  Vec scales[kVectors];
  Vec zero_points[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) scales[v] = load_scales(matrix, record, first + v);
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
    zero_points[v] = load_zero_points(matrix, record, first + v);
  }
  keep_in_memory(scales);
  keep_in_memory(zero_points);
  const auto add_to_total = [&](int r, int v, Words sums) SARDONYX_LAMBDA {
    const auto* summary = reinterpret_cast<const BlockSummary*>(left + r * pitch + block);
    const Vec centred =
        hn::NegMulAdd(zero_points[v], splat(summary->sum_of_codes), hn::ConvertTo(Tag(), sums));
    float* total = totals + r * kBundleColumns + v * kLanes;
    Whole::store(hn::MulAdd(centred, scales[v] * splat(summary->scale), Whole::load(total)), total);
  };

  const std::byte* words = record + matrix.codes_offset + first * sizeof(Words);
  Tile<kRows, kVectors> tile;
  if constexpr (kBlock != 0 && !kInHalves) {
    tile.template multiply<kFirstPass, kSpan>(words, left, pitch, add_to_total);
  } else {
    Words sums[kRows][kVectors];
    const auto add = [&](int r, int v, Words part) SARDONYX_LAMBDA { sums[r][v] += part; };
    const auto add_high = [&](int r, int v, Words part)
                              SARDONYX_LAMBDA { add(r, v, hn::ShiftLeft<4>(part)); };
    tile.for_each([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = hn::Zero(WordTag()); });
    for (int64_t k = 0; k < block; k += kSpan, words += kSpan * kBits / 32 * kWordRowBytes) {
      if constexpr (kRows > 1) keep_in_memory(sums);
      tile.template multiply<kFirstPass, kSpan>(words, left + k, pitch, add);
      if constexpr (kInHalves) {
        keep_in_memory(kRows > 1 ? sums : nullptr);
        tile.template multiply<Bits::kHighHalves, kSpan>(words, left + k, pitch, add_high);
      }
    }
    if constexpr (kRows > 1) keep_in_memory(sums);
    tile.for_each([&](int r, int v) SARDONYX_LAMBDA { add_to_total(r, v, sums[r][v]); });
  }
}

/// Bundles that are multiplied side by side, a block of each in turn.
struct Streams {
  int64_t first;
  /// In bundles.
  int64_t gap;
  int64_t count;
};

/// `totals` is [streams, rows, columns of a bundle].
template <int kBits, int kBlock, int kRows>
void multiply_tile(const BlockedMatrix& given, const Streams& streams, const std::byte* left, float* totals) {
  constexpr int kVectors = kRegisters == 32 || kRows <= 2 ? kBundleVectors : kBundleVectors / 2;
  // A copy stays in registers, since no store can change it.
  const BlockedMatrix matrix = given;
  const int64_t gap = streams.gap * matrix.blocks * matrix.record_bytes;
  const int64_t count = streams.count;
  const std::byte* records = matrix.record(streams.first, 0);
  for (const std::byte* end = left + rounded_row_bytes(matrix); left != end; records += matrix.record_bytes) {
    for (int64_t stream = 0; stream < count; ++stream) {
      const std::byte* record = records + stream * gap;
      for (int64_t offset = 0; offset < matrix.codes_offset; offset += 64)
        prefetch_beyond<kPrefetchDistance>(record + offset, 1);
      for (int64_t v = 0; v < kBundleVectors; v += kVectors) {
        add_block<kBits, kBlock, kRows, kVectors>(matrix, record, left, v,
                                                  totals + stream * kRows * kBundleColumns + v * kLanes);
      }
    }
    left += matrix.block + sizeof(BlockSummary);
  }
}

using TileFunction = void (*)(const BlockedMatrix&, const Streams&, const std::byte*, float*);

template <int kRows>
TileFunction tile_of_height(const BlockedMatrix& matrix) {
  if (matrix.block == kLeastBlock)
    return matrix.bits == 4 ? multiply_tile<4, kLeastBlock, kRows> : multiply_tile<8, kLeastBlock, kRows>;
  if (matrix.bits == 8) return multiply_tile<8, 0, kRows>;
  return matrix.block == kMostSpan ? multiply_tile<4, kMostSpan, kRows> : multiply_tile<4, 0, kRows>;
}

/// `columns` and `out` start at the first stream's bundle.
void multiply_streams(const BlockedMatrix& matrix, const Streams& streams, const RoundedRows& left,
                      int64_t columns, const Destination& out) {
  static_assert(kTileRows % 2 == 0, "the two parts of a row must share a tile");
  HWY_ALIGN float totals[kMostStreams * kTileRows * kBundleColumns];
  for (int64_t row = 0, rows = 0; row < left.count; row += rows) {
    const int64_t rest = left.count - row;
    rows = rest >= kTileRows ? kTileRows : rest >= 2 ? 2 : 1;
    const TileFunction tile = rows == kTileRows ? tile_of_height<kTileRows>(matrix)
                              : rows == 2       ? tile_of_height<2>(matrix)
                                                : tile_of_height<1>(matrix);
    std::memset(totals, 0, streams.count * rows * kBundleColumns * sizeof(float));
    tile(matrix, streams, left.data + row * rounded_row_bytes(matrix), totals);
    const float* total = totals;
    for (int64_t stream = 0; stream < streams.count; ++stream) {
      const int64_t column = stream * streams.gap * kBundleColumns;
      const Destination part = out.at(row / left.parts, column);
      for (int64_t r = 0; r < rows / left.parts; ++r, total += left.parts * kBundleColumns) {
        Vec sums[kBundleVectors];
        for_each_of<kBundleVectors>([&](int v) SARDONYX_LAMBDA {
          sums[v] = Whole::load(total + v * kLanes);
          if (left.parts == 2) sums[v] += Whole::load(total + kBundleColumns + v * kLanes);
        });
        finish_vectors(sums, part, r, columns - column);
      }
    }
  }
}

void multiply(const BlockedMatrix& matrix, const RoundedRows& left, int64_t bundle, int64_t columns,
              const Destination& out) {
  const int64_t bundles = (columns + kBundleColumns - 1) / kBundleColumns;
  // Many rows read a bundle again and again, and only one is sure to stay in the cache.
  const int64_t gap = left.count > kTileRows ? bundles : (bundles + kMostStreams - 1) / kMostStreams;
  for (int64_t i = 0; i < gap; ++i) {
    multiply_streams(matrix, {bundle + i, gap, (bundles - i + gap - 1) / gap}, left,
                     columns - i * kBundleColumns, out.at(0, i * kBundleColumns));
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

/// What a block's codes leave over.
HWY_INLINE void subtract_codes(const float* values, int64_t count, const int8_t* codes, float scale,
                               float* rest) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec rounded =
        hn::ConvertTo(Tag(), hn::PromoteTo(WordTag(), hn::LoadU(hn::Rebind<int8_t, Tag>(), codes + i)));
    Whole::store(hn::NegMulAdd(rounded, splat(scale), Whole::load(values + i)), rest + i);
  }
}

void round_row(const BlockedMatrix& matrix, const float* row, int64_t depth, int64_t parts, std::byte* out) {
  const int64_t block = matrix.block;
  const int64_t pitch = rounded_row_bytes(matrix);
  const auto write = [&](const float* values, std::byte* to) SARDONYX_LAMBDA {
    const BlockSummary summary = round_block(values, block, reinterpret_cast<int8_t*>(to));
    std::memcpy(to + block, &summary, sizeof(summary));
    return summary.scale;
  };
  const auto append = [&](const float* values) SARDONYX_LAMBDA {
    const float scale = write(values, out);
    if (parts == 2) {
      float rest[kMostBlock];
      subtract_codes(values, block, reinterpret_cast<const int8_t*>(out), scale, rest);
      write(rest, out + pitch);
    }
    out += block + sizeof(BlockSummary);
  };
  for (; depth >= block; depth -= block, row += block) append(row);
  if (depth == 0) return;
  float filled[kMostBlock] = {};
  std::memcpy(filled, row, depth * sizeof(float));
  append(filled);
}

}  // namespace
}  // namespace blocked

void add_blocked_byte_kernels(Kernels& table) {
  static constexpr BlockedByteKernels kKernels{blocked::round_row, blocked::multiply};
  table.blocked_bytes = &kKernels;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
