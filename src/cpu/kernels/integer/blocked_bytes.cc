// Weights that are quantised in blocks, times rows that are rounded to bytes in the same blocks.

#include "cpu/kernels/blocked/blocked_records.h"
#include "cpu/kernels/integer/dot.h"
#include "cpu/kernels/integer/rounded_blocks.h"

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

/// Sets each lane's partial sum to the four products of its unsigned bytes in `codes` and its signed ones in
/// `left`.
HWY_INLINE void set_to_dot(Words& sums, Words codes, Words left) {
#if HWY_TARGET <= HWY_AVX2
  // In program order, as accumulate() is.
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(codes.raw), "v"(left.raw));
#else
  sums.raw = _mm_maddubs_epi16(codes.raw, left.raw);
#endif
}

/// Adds such products to two adjacent vectors of sums. With both multiplications first, the additions get in
/// their way less often.
HWY_INLINE void add_two_dots(Words* sums, const Words* codes, Words left) {
  Words pairs[2];
  SARDONYX_UNROLL for (int v = 0; v < 2; ++v) set_to_dot(pairs[v], codes[v], left);
  SARDONYX_UNROLL for (int v = 0; v < 2; ++v) {
#if HWY_TARGET <= HWY_AVX2
    asm volatile("vpaddw %1, %0, %0" : "+v"(sums[v].raw) : "v"(pairs[v].raw));
#else
    sums[v].raw = _mm_add_epi16(sums[v].raw, pairs[v].raw);
#endif
  }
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

HWY_INLINE void add_two_dots(Words* sums, const Words* codes, Words left) {
  SARDONYX_UNROLL for (int v = 0; v < 2; ++v) add_dot(sums[v], codes[v], left);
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
enum class Bits : uint8_t { kFourBitCodes, kWholeBytes, kLowHalves, kHighHalves, kUnpackedCodes };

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
      if constexpr (kBits != Bits::kHighHalves && kBits != Bits::kUnpackedCodes)
        prefetch_beyond<kPrefetchDistance>(words, kVectors * sizeof(Words));
      if constexpr (kBits == Bits::kHighHalves) {
        add_row(words, left + k, pitch, high, k == 0);
      } else if constexpr (kBits == Bits::kWholeBytes || kBits == Bits::kUnpackedCodes) {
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
      if (is_first) {
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) set_to_dot(sums_[r][v], codes[v], four);
      } else {
        SARDONYX_UNROLL for (int v = 0; v < kVectors; v += 2) add_two_dots(sums_[r] + v, codes + v, four);
      }
    }
  }

  Words sums_[kRows][kVectors];
};

HWY_INLINE const BlockSummary& summary_at(const std::byte* bytes) {
  return *reinterpret_cast<const BlockSummary*>(bytes);
}

HWY_INLINE void add_scaled(Words sums, const BlockSummary& summary, Vec scales, Vec zero_points,
                           float* total) {
  const Vec centred = hn::NegMulAdd(zero_points, splat(summary.sum_of_codes), hn::ConvertTo(Tag(), sums));
  Whole::store(hn::MulAdd(centred, scales * splat(summary.scale), Whole::load(total)), total);
}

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
  if constexpr (kRows > 1) {
    keep_in_memory(scales);
    keep_in_memory(zero_points);
  }
  const auto add_to_total = [&](int r, int v, Words sums) SARDONYX_LAMBDA {
    add_scaled(sums, summary_at(left + r * pitch + block), scales[v], zero_points[v],
               totals + r * kBundleColumns + v * kLanes);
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

/// `totals` is [rows, columns of a bundle].
void finish_bundle(const float* totals, int64_t rows, int64_t parts, int64_t columns,
                   const Destination& given) {
  const Destination out = given;
  for (int64_t row = 0; rows > 0; ++row, rows -= parts, totals += parts * kBundleColumns) {
    Vec sums[kBundleVectors];
    for_each_of<kBundleVectors>([&](int v) SARDONYX_LAMBDA {
      sums[v] = Whole::load(totals + v * kLanes);
      if (parts == 2) sums[v] += Whole::load(totals + kBundleColumns + v * kLanes);
    });
    finish_vectors(sums, out, row, columns);
  }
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
    for (int64_t stream = 0; stream < streams.count; ++stream) {
      const int64_t column = stream * streams.gap * kBundleColumns;
      finish_bundle(totals + stream * rows * kBundleColumns, rows, left.parts, columns - column,
                    out.at(row / left.parts, column));
    }
  }
}

/// A record of kMostSpan 4-bit codes, in the form in which tiles multiply them.
struct UnpackedRecord {
  // An implicit one would lack the instruction set.
  HWY_INLINE UnpackedRecord() {}  // NOLINT(modernize-use-equals-default)

  Words codes[kMostSpan / 4][kBundleVectors];
  Vec scales[kBundleVectors];
  Vec zero_points[kBundleVectors];
};

/// Half of the first-level cache.
constexpr int64_t kUnpackedRecords = (16 << 10) / sizeof(UnpackedRecord);
constexpr int64_t kLeastUnpackingRows = 4 * kTileRows;
constexpr int64_t kMostUnpackingRows = 22 * kTileRows;

void unpack_records(const BlockedMatrix& given, const std::byte* record, int64_t count, UnpackedRecord* out) {
  const BlockedMatrix matrix = given;
  for (; count > 0; --count, ++out, record += matrix.record_bytes) {
    for (int v = 0; v < kBundleVectors; ++v) {
      out->scales[v] = load_scales(matrix, record, v);
      out->zero_points[v] = load_zero_points(matrix, record, v);
      SARDONYX_UNROLL for (int64_t row = 0; row < kMostSpan / 8; ++row) {
        const Words words = load_vector_of<int32_t>(record + matrix.codes_offset + row * kWordRowBytes, v);
        out->codes[2 * row][v] = low_halves(words);
        out->codes[2 * row + 1][v] = high_halves(words);
      }
    }
  }
}

/// Prefetches a line from `upcoming` on for each record.
HWY_NOINLINE void multiply_unpacked_tile(const UnpackedRecord* record, int64_t count, const std::byte* left,
                                         int64_t pitch, float* totals, const std::byte* upcoming) {
  constexpr int kVectors = kRegisters == 32 ? kBundleVectors : kBundleVectors / 2;
  for (; count > 0; --count, ++record, left += kMostSpan + sizeof(BlockSummary), upcoming += 64) {
    prefetch_beyond<0>(upcoming, 1);
    for (int64_t first = 0; first < kBundleVectors; first += kVectors) {
      BlockSummary summary{};
      const auto add_to_total = [&](int r, int v, Words sums) SARDONYX_LAMBDA {
        if (v == 0) summary = summary_at(left + r * pitch + kMostSpan);
        add_scaled(sums, summary, record->scales[first + v], record->zero_points[first + v],
                   totals + r * kBundleColumns + (first + v) * kLanes);
      };
      Tile<kTileRows, kVectors>().multiply<Bits::kUnpackedCodes, kMostSpan>(
          reinterpret_cast<const std::byte*>(record->codes[0] + first), left, pitch, add_to_total);
    }
  }
}

HWY_INLINE void prefetch_results(const Destination& out, int64_t rows) {
  const auto fetch = [](const float* row) SARDONYX_LAMBDA {
    prefetch_beyond<0>(reinterpret_cast<const std::byte*>(row), kBundleColumns * sizeof(float));
  };
  for (int64_t row = 0; row < rows; ++row) {
    fetch(out.data + row * out.pitch);
    if (out.addend) fetch(out.addend + row * out.addend_pitch);
  }
}

/// Whole tiles of rows share the unpacking of one bundle. Their bits are those of multiply_streams().
void multiply_unpacked(const BlockedMatrix& matrix, int64_t bundle, const RoundedRows& left, int64_t columns,
                       const Destination& out) {
  UnpackedRecord records[kUnpackedRecords];
  HWY_ALIGN float totals[kMostUnpackingRows * kBundleColumns];
  const int64_t pitch = rounded_row_bytes(matrix);
  const int64_t parts = (matrix.blocks + kUnpackedRecords - 1) / kUnpackedRecords;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = matrix.blocks * part / parts;
    const int64_t count = matrix.blocks * (part + 1) / parts - first;
    unpack_records(matrix, matrix.record(bundle, first), count, records);
    const std::byte* upcoming = matrix.record(bundle, first + count);
    const std::byte* codes = left.data + first * (kMostSpan + sizeof(BlockSummary));
    const bool is_last = part + 1 == parts;
    for (int64_t row = 0; row < left.count; row += kTileRows, upcoming += 64 * count) {
      float* sums = totals + row * kBundleColumns;
      const Destination place = out.at(row / left.parts, 0);
      if (part == 0) std::memset(sums, 0, kTileRows * kBundleColumns * sizeof(float));
      if (is_last) prefetch_results(place, kTileRows / left.parts);
      multiply_unpacked_tile(records, count, codes + row * pitch, pitch, sums, upcoming);
      if (is_last) finish_bundle(sums, kTileRows, left.parts, columns, place);
    }
  }
}

void multiply(const BlockedMatrix& matrix, const RoundedRows& left, int64_t bundle, int64_t columns,
              const Destination& out) {
  const int64_t bundles = (columns + kBundleColumns - 1) / kBundleColumns;
  // Many rows read a bundle again and again, and only one is sure to stay in the cache.
  const int64_t gap = left.count > kTileRows ? bundles : (bundles + kMostStreams - 1) / kMostStreams;
  // The tiles prefetch only what lies further on.
  for (int64_t offset = 0; offset < int64_t{kPrefetchDistance}; offset += 64) {
    for (int64_t i = 0; i < bundles; i += gap) prefetch_beyond<0>(matrix.record(bundle + i, 0) + offset, 1);
  }
  const bool unpacks = matrix.bits == 4 && matrix.block == kMostSpan && left.count >= kLeastUnpackingRows;
  const int64_t first = unpacks ? HWY_MIN(left.count - left.count % kTileRows, kMostUnpackingRows) : 0;
  const RoundedRows rest{left.data + first * rounded_row_bytes(matrix), left.count - first, left.parts};
  for (int64_t i = 0; i < gap; ++i) {
    const int64_t column = i * kBundleColumns;
    if (unpacks)
      multiply_unpacked(matrix, bundle + i, {left.data, first, left.parts}, columns - column,
                        out.at(0, column));
    multiply_streams(matrix, {bundle + i, gap, (bundles - i + gap - 1) / gap}, rest, columns - column,
                     out.at(first / left.parts, column));
  }
}

}  // namespace
}  // namespace blocked

void add_blocked_byte_kernels(Kernels& table) {
  static constexpr BlockedByteKernels kKernels{blocked::round_row, blocked::multiply};
  table.blocked_bytes = &kKernels;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
