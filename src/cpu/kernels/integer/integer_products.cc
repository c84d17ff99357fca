// Products of 8-bit integers. Their sums are exact: no instruction here saturates.

#include "cpu/kernels/integer/dot.h"
#include "cpu/kernels/integer/requantizer.h"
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

struct IntegerOutput {
  HWY_INLINE IntegerOutput(const Requantization& requantization, const PanelPlace& panel_place)
      : job(requantization), place(panel_place), requantizer(job) {}

  template <int kRows, int kVectors>
  HWY_INLINE void prefetch(int64_t first_row) const {
    const int64_t row = place.row + first_row;
    if (const CodeDestination& codes = job.codes; codes.data) {
      prefetch_tile<kRows, kVectors>(codes.data + row * codes.pitch + place.column, codes.pitch);
      if (codes.addend && codes.addend != codes.data)
        prefetch_tile<kRows, kVectors>(codes.addend + row * codes.addend_pitch + place.column,
                                       codes.addend_pitch);
    } else {
      const Destination out = job.reals.at(row, place.column);
      prefetch_tile<kRows, kVectors>(out.data, out.pitch);
      if (out.addend && out.addend != out.data) prefetch_tile<kRows, kVectors>(out.addend, out.addend_pitch);
    }
  }

  template <int kRows, int kVectors>
  HWY_INLINE void finish(IntVec (&sums)[kRows][kVectors], int64_t columns, int64_t first_row) const {
    const int32_t* row_sums = place.row_sums ? place.row_sums + first_row : nullptr;
    // The rarer shapes go through memory, which keeps the code small.
    if constexpr (kRows >= 5) {
      if (columns == kVectors * kLanes)
        return requantizer.finish(sums, place.row + first_row, 0, row_sums, Whole{});
    }
    alignas(kLineBytes) int32_t spilled[kRows * kVectors * kLanes];
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
      hn::Store(sums[r][v], IntTag(), spilled + (r * kVectors + v) * kLanes);
    });
    const SumBlock block{.sums = spilled,
                         .pitch = kVectors * kLanes,
                         .row = place.row + first_row,
                         .column = place.column,
                         .rows = kRows,
                         .columns = columns,
                         .row_sums = row_sums};
    kVectors > kGroup ? requantize(job, block) : requantizer.finish(block);
  }

  const Requantization& job;
  const PanelPlace place;
  Requantizer requantizer;
};

void multiply_panel(const PanelOperands& operands, const Requantization& job, const PanelPlace& place) {
  IntegerOutput out(job, place);
  out.requantizer.choose_columns(place.column, operands.columns);
  multiply_panel_of<Integers>(operands, out);
}

void multiply_panels(const PanelOperands& operands, const Requantization& job, const PanelPlace& place) {
  multiply_panels_of<Integers, Integers::kMostVectors>(operands, IntegerOutput(job, place));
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

constexpr Int8Kernels kKernels{.tiles = integer_tiles(),
                               .word = kWord,
                               .multiply_panel = multiply_panel,
                               .multiply_panels = multiply_panels,
                               .sum_rows = sum_rows,
                               .depthwise_row = depthwise_row_of_codes,
                               .requantize = requantize,
                               .rounded_rows = &kRoundedRowKernels,
                               .winograd = kWinograd};

}  // namespace

void add_int8_kernels(Kernels& table) { table.int8 = &kKernels; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
