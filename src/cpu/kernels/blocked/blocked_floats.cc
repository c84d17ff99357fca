// Weights that are quantised in blocks, turned into the very floats that they stand for.

#include <array>
#include <bit>

#include "cpu/kernels/blocked/blocked_records.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace blocked {
namespace {

/// The weights of one vector of columns in one block. A zero point that is a power of two has an exact
/// product with the scale, so a fused multiply-add gives the same weights in one step.
template <int kBits, bool kIsFused>
struct Decoder {
  static constexpr int kCodesPerWord = 32 / kBits;

  // An implicit one would lack the instruction set.
  HWY_INLINE Decoder() {}  // NOLINT(modernize-use-equals-default)

  HWY_INLINE void read(const BlockedMatrix& matrix, const std::byte* record, int64_t vector) {
    scales = load_scales(matrix, record, vector);
    offsets = kIsFused ? scales * splat(-matrix.shared_zero_point) : load_zero_points(matrix, record, vector);
  }

  HWY_INLINE Vec weights(Words words, int index) const {
    if constexpr (kBits == 4) words = index < 4 ? low_halves(words) : high_halves(words);
    // One byte of each word, and zeros above it.
    alignas(16) static constexpr auto kPicks =
        std::to_array<std::array<uint32_t, 4>>({{0x80808000, 0x80808004, 0x80808008, 0x8080800C},
                                                {0x80808001, 0x80808005, 0x80808009, 0x8080800D},
                                                {0x80808002, 0x80808006, 0x8080800A, 0x8080800E},
                                                {0x80808003, 0x80808007, 0x8080800B, 0x8080800F}});
    const auto picks = hn::LoadDup128(hn::RebindToUnsigned<Tag>(), kPicks[index % 4].data());
    const Vec codes = hn::ConvertTo(Tag(), hn::TableLookupBytesOr0(words, hn::BitCast(WordTag(), picks)));
    return kIsFused ? hn::MulAdd(codes, scales, offsets) : (codes - offsets) * scales;
  }

  Vec scales;
  Vec offsets;
};

#if HWY_TARGET == HWY_AVX3
/// A vector holds the value of every 4-bit code, and looking one up ignores the higher bits.
template <bool kSharesZeroPoint>
struct TableDecoder {
  static constexpr int kCodesPerWord = 8;

  HWY_INLINE void read(const BlockedMatrix& matrix, const std::byte* record, int64_t vector) {
    scales = load_scales(matrix, record, vector);
    zero_points =
        kSharesZeroPoint ? splat(matrix.shared_zero_point) : load_zero_points(matrix, record, vector);
  }

  HWY_INLINE Vec weights(Words words, int index) const {
    const Vec codes{_mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)};
    const auto look_up = [&](Vec table) SARDONYX_LAMBDA {
      return Vec{
          _mm512_permutexvar_ps(hn::ShiftRightSame(words, index % 4 * 8 + index / 4 * 4).raw, table.raw)};
    };
    return (kSharesZeroPoint ? look_up(codes - zero_points) : look_up(codes) - zero_points) * scales;
  }

  Vec scales;
  Vec zero_points;
};
#endif

/// For codes that name levels.
struct LevelDecoder {
  static constexpr int kCodesPerWord = 8;

  HWY_INLINE void read(const BlockedMatrix& matrix, const std::byte* record, int64_t vector) {
    scales = load_scales(matrix, record, vector);
    levels = matrix.levels;
  }

  HWY_INLINE Vec weights(Words words, int index) const {
    const int shift = index % 4 * 8 + index / 4 * 4;
    const Words codes = hn::ShiftRightSame(words, shift);
    // A permutation ignores the higher bits, and a blend all but the highest.
#if HWY_TARGET == HWY_AVX3
    return Vec{_mm512_permutexvar_ps(codes.raw, _mm512_loadu_ps(levels))} * scales;
#elif HWY_TARGET == HWY_AVX2
    const __m256 is_upper = _mm256_castsi256_ps(hn::ShiftLeftSame(words, 28 - shift).raw);
    return Vec{_mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(levels), codes.raw),
                                _mm256_permutevar8x32_ps(_mm256_loadu_ps(levels + 8), codes.raw), is_upper)} *
           scales;
#else
    return hn::GatherIndex(Tag(), levels, hn::And(codes, hn::Set(WordTag(), 15))) * scales;
#endif
  }

  // An implicit one would lack the instruction set.
  HWY_INLINE LevelDecoder() {}  // NOLINT(modernize-use-equals-default)

  Vec scales;
  const float* levels = nullptr;
};

template <class Decoder>
void unpack_with(const BlockedMatrix& given, int64_t first_row, int64_t rows, int64_t first_column,
                 int64_t columns, float* panel) {
  constexpr int kStep = Decoder::kCodesPerWord;
  // A copy stays in registers, since no store can change it.
  const BlockedMatrix matrix = given;
  const int64_t pitch = (columns + kLanes - 1) / kLanes * kLanes;
  for (int64_t done = 0; done < columns; done += kLanes) {
    const int64_t vector = (first_column + done) / kLanes % kBundleVectors;
    const std::byte* record = matrix.record((first_column + done) / kBundleColumns, first_row / matrix.block);
    float* out = panel + done;
    int64_t position = first_row % matrix.block;
    for (int64_t rest = rows; rest > 0; record += matrix.record_bytes, position = 0) {
      Decoder decoder;
      decoder.read(matrix, record, vector);
      for (; position < matrix.block && rest > 0; position += kStep, rest -= kStep) {
        const std::byte* row = record + matrix.codes_offset + position / kStep * kWordRowBytes;
        // The next panel, as a rule.
        __builtin_prefetch(
            reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(row) + vector * kLanes * 4 +
                                          matrix.blocks * matrix.record_bytes),
            0, 2);
        const Words words = load_vector_of<int32_t>(row, vector);
        SARDONYX_UNROLL for (int i = 0; i < kStep; ++i, out += pitch)
            Whole::store(decoder.weights(words, i), out);
      }
    }
  }
}

/// Takes `kVectors` of a bundle from `first` on. `columns` and `out` start at that vector.
template <class Decoder, int kRows, int kVectors>
void multiply_vectors(const BlockedMatrix& matrix, const FewRows& left, const std::byte* row, int64_t first,
                      int64_t columns, const Destination& out) {
  constexpr int kStep = Decoder::kCodesPerWord;
  const float* values = left.data;
  const int64_t pitch = matrix.blocks * matrix.block;
  Decoder decoders[kVectors];
  for (int64_t k = 0, block_end = 0; k < left.depth;) {
    const bool is_first = k == 0;
    Vec sums[kRows][kVectors];
    for_each_of<kRows * kVectors>([&](int i) SARDONYX_LAMBDA { sums[i / kVectors][i % kVectors] = zero(); });
    for (const int64_t end = HWY_MIN(k + left.panel_depth, left.depth); k < end;
         k += kStep, row += kWordRowBytes) {
      if (k == block_end) {
        for_each_of<kVectors>([&](int v) SARDONYX_LAMBDA { decoders[v].read(matrix, row, first + v); });
        prefetch_beyond(row, matrix.codes_offset);
        row += matrix.codes_offset;
        block_end += matrix.block;
      }
      prefetch_beyond(row, kWordRowBytes);
      Words words[kVectors];
      for_each_of<kVectors>([&](int v)
                                SARDONYX_LAMBDA { words[v] = load_vector_of<int32_t>(row, first + v); });
      SARDONYX_UNROLL for (int i = 0; i < kStep; ++i) {
        for_each_of<kVectors>([&](int v) SARDONYX_LAMBDA {
          const Vec weights = decoders[v].weights(words[v], i);
          for_each_of<kRows>([&](int r) SARDONYX_LAMBDA {
            accumulate(sums[r][v], splat(values[r * pitch + k + i]), weights);
          });
        });
      }
    }
    const Destination part = out.partial(is_first, k >= left.depth);
    for_each_of<kRows>([&](int r) SARDONYX_LAMBDA { finish_vectors(sums[r], part, r, columns); });
  }
}

template <class Decoder, int kRows>
void multiply_rows(const BlockedMatrix& matrix, const FewRows& left, int64_t bundle, int64_t columns,
                   const Destination& out) {
  constexpr int kVectors = kRegisters == 32 || kRows <= 2 ? kBundleVectors : kBundleVectors / 2;
  for (int64_t done = 0; done < columns; done += kVectors * kLanes) {
    multiply_vectors<Decoder, kRows, kVectors>(
        matrix, left, matrix.record(bundle + done / kBundleColumns, 0),
        kVectors == kBundleVectors ? 0 : done % kBundleColumns / kLanes, columns - done, out.at(0, done));
  }
}

template <class Body>
HWY_INLINE void with_decoder(const BlockedMatrix& matrix, const Body& body) {
  if (matrix.levels) return body(LevelDecoder{});
  const bool is_shared = matrix.zero_points == BlockedMatrix::ZeroPoints::kShared;
  constexpr bool kCanFuse = HWY_NATIVE_FMA;
  const bool fuses = is_shared && std::has_single_bit(static_cast<unsigned>(matrix.shared_zero_point));
  if (matrix.bits == 8) return fuses ? body(Decoder<8, kCanFuse>{}) : body(Decoder<8, false>{});
#if HWY_TARGET == HWY_AVX3
  return is_shared ? body(TableDecoder<true>{}) : body(TableDecoder<false>{});
#else
  return fuses ? body(Decoder<4, kCanFuse>{}) : body(Decoder<4, false>{});
#endif
}

void unpack(const BlockedMatrix& matrix, int64_t first_row, int64_t rows, int64_t first_column,
            int64_t columns, float* panel) {
  with_decoder(matrix, [&](auto decoder) SARDONYX_LAMBDA {
    unpack_with<decltype(decoder)>(matrix, first_row, rows, first_column, columns, panel);
  });
}

void multiply_few_rows(const BlockedMatrix& matrix, const FewRows& left, int64_t bundle, int64_t columns,
                       const Destination& out) {
  with_decoder(matrix, [&]<class Decoder>(Decoder /*decoder*/) SARDONYX_LAMBDA {
    constexpr std::array<decltype(BlockedFloatKernels::multiply), kFewRows> kByHeight = {
        multiply_rows<Decoder, 1>, multiply_rows<Decoder, 2>, multiply_rows<Decoder, 3>,
        multiply_rows<Decoder, 4>};
    kByHeight[left.count - 1](matrix, left, bundle, columns, out);
  });
}

}  // namespace
}  // namespace blocked

void add_blocked_float_kernels(Kernels& table) {
  static constexpr BlockedFloatKernels kKernels{blocked::unpack, blocked::multiply_few_rows};
  table.blocked_floats = &kKernels;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
