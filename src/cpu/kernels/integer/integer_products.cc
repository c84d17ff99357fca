// Products of 8-bit integers. Their sums are exact: no instruction here saturates.

#include "cpu/kernels/integer/dot.h"
#include "cpu/kernels/integer/integer_output.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

#if defined(SARDONYX_AVX512_VNNI) || defined(SARDONYX_AVX2_VNNI)
constexpr IntegerWord kWord = IntegerWord::kUnsignedBytes;
#elif defined(SARDONYX_NEON_DOT)
constexpr IntegerWord kWord = IntegerWord::kSignedBytes;
#else
constexpr IntegerWord kWord = IntegerWord::kShorts;
#endif

struct Integers {
  using Sum = IntVec;
  static constexpr int kMostVectors = kGroup;
  static constexpr int tile_rows(int /*vectors*/) { return 6; }

  HWY_INLINE static IntVec zero() { return hn::Zero(IntTag()); }
  HWY_INLINE static IntVec load(const Word* words) { return hn::BitCast(IntTag(), Whole::load(words)); }
  HWY_INLINE static IntVec broadcast(const Word* word) {
    int32_t bits = 0;
    std::memcpy(&bits, word, sizeof(bits));
    return hn::Set(IntTag(), bits);
  }

  HWY_INLINE static void add_product(IntVec& sum, IntVec left, IntVec right) {
#if defined(SARDONYX_BYTE_DOT)
    add_byte_dot(sum, left, right);
#else
    add_short_products(sum, left, right);
#endif
  }
};

void multiply_panel(const PanelOperands& operands, const Requantization& job, const PanelPlace& place) {
  IntegerOutput out(job, place);
  out.requantizer.choose_columns(place.column, operands.columns);
  multiply_panel_of<Integers>(operands, out);
}

void multiply_panels(const PanelOperands& operands, const Requantization& job, const PanelPlace& place) {
  multiply_panels_of<Integers, Integers::kMostVectors>(operands, IntegerOutput(job, place));
}

constexpr int kCodesOfWord = kWord == IntegerWord::kShorts ? 2 : 4;

/// The words of one vector of columns. Codes beyond the first `rows` are zero, and so is every idle lane.
template <class Load>
HWY_INLINE void pack_columns(const CodePanel job, int64_t column, const Load& load) {
  constexpr int kBits = 32 / kCodesOfWord;
  constexpr uint32_t kOnes = kCodesOfWord == 2 ? 0x00010001 : 0x01010101;
  const auto repeated = [](uint32_t code)
                            SARDONYX_LAMBDA { return splat_int(static_cast<int32_t>(code * kOnes)); };
  const Part access{static_cast<size_t>(HWY_MIN(job.columns - column, kLanes))};
  const IntVec in_use = hn::VecFromMask(IntTag(), hn::FirstN(IntTag(), access.count));
  // Shorts are subtracted as unsigned codes, each with a high bit from which it can borrow.
  const IntVec flips =
      repeated(kCodesOfWord == 2 ? (job.is_signed ? 0x8080 : 0x8000) : (job.is_signed ? 0 : 0x80));
  IntVec zeros = load_ints(job.zeros + column, access) + splat_int(128);
  zeros = hn::Or(zeros, hn::ShiftLeft<16>(zeros));

  const int64_t width = (job.columns + kLanes - 1) / kLanes * kLanes;
  const uint8_t* in = job.codes + column;
  Word* out = job.panel + column;
  IntVec sums = Integers::zero();
  const auto pack = [&](int64_t rows, IntVec kept) SARDONYX_LAMBDA {
    const auto row = [&](int index)
                         SARDONYX_LAMBDA { return load(in + (index < rows ? index : 0) * job.pitch); };
    IntVec word = hn::Or(row(0), hn::ShiftLeft<kBits>(row(1)));
    if constexpr (kCodesOfWord == 2) {
      word = hn::Xor(hn::Xor(word, flips) - zeros, repeated(0x8000));
    } else {
      word = hn::Xor(hn::Or(word, hn::Or(hn::ShiftLeft<16>(row(2)), hn::ShiftLeft<24>(row(3)))), flips);
    }
    word = hn::And(word, kept);
    Integers::add_product(sums, repeated(1), word);
    Whole::store(hn::BitCast(Tag(), word), out);
  };
  int64_t left = job.depth;
  for (; left >= kCodesOfWord; left -= kCodesOfWord, in += kCodesOfWord * job.pitch, out += width)
    pack(kCodesOfWord, in_use);
  if (left > 0) pack(left, hn::And(in_use, splat_int((1 << left * kBits) - 1)));
  access.store(hn::BitCast(Tag(), sums), reinterpret_cast<float*>(job.sums + column));
}

void pack_panel(const CodePanel& job) {
  int64_t column = 0;
  for (; column + kLanes <= job.columns; column += kLanes)
    pack_columns(job, column,
                 [](const uint8_t* codes) SARDONYX_LAMBDA { return load_codes(codes, Whole{}); });
  if (column == job.columns) return;
  const Part access{static_cast<size_t>(job.columns - column)};
  pack_columns(job, column, [access, end = job.end](const uint8_t* codes) SARDONYX_LAMBDA {
    return end - codes >= kLanes ? load_codes(codes, Whole{}) : load_codes(codes, access);
  });
}

void sum_rows(const PanelOperands& given, const Word* ones, int32_t* out) {
  const PanelOperands job = given;
  for (int64_t row = 0; row < job.row_count; ++row) {
    IntVec sums = Integers::zero();
    for (int64_t segment = 0; segment < job.segment_count; ++segment) {
      const Word* words = job.rows[row] + job.shift + job.segment_offsets[segment];
      for_vectors(job.segment_length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
        Integers::add_product(sums, hn::BitCast(IntTag(), access.load(words + i)),
                              hn::BitCast(IntTag(), access.load(ones + segment * job.segment_length + i)));
      });
    }
    out[row] = hn::GetLane(hn::SumOfLanes(IntTag(), sums));
  }
}

constexpr Tiles integer_tiles() {
  Tiles tiles = shapes_of<Integers>();
  tiles.usual_panel_vectors = Integers::kMostVectors;
  return tiles;
}

#if defined(SARDONYX_BYTE_DOT)
constexpr const IntegerWinogradKernels* kWinograd = nullptr;
#else
constexpr const IntegerWinogradKernels* kWinograd = &kIntegerWinogradKernels;
#endif

#if defined(SARDONYX_BYTE_PAIRS)
constexpr const BytePairKernels* kBytePairs = &kBytePairKernels;
#else
constexpr const BytePairKernels* kBytePairs = nullptr;
#endif

constexpr Int8Kernels kKernels{.tiles = integer_tiles(),
                               .word = kWord,
                               .multiply_panel = multiply_panel,
                               .multiply_panels = multiply_panels,
                               .pack_panel = pack_panel,
                               .sum_rows = sum_rows,
                               .depthwise_row = depthwise_row_of_codes,
                               .depthwise_windows = HWY_TARGET == HWY_SCALAR ? nullptr : depthwise_windows,
                               .requantize = requantize,
                               .rounded_rows = &kRoundedRowKernels,
                               .winograd = kWinograd,
                               .byte_pairs = kBytePairs};

}  // namespace

void add_int8_kernels(Kernels& table) { table.int8 = &kKernels; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
