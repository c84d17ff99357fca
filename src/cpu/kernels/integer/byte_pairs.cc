#include "cpu/kernels/integer/byte_pairs.h"

#include "cpu/kernels/integer/dot.h"
#include "cpu/kernels/integer/integer_output.h"

#if defined(SARDONYX_BYTE_PAIRS)
HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace pairs {
namespace {

/// It is followed by a vector of words.
struct SparePlace {
  int32_t segment;
  int32_t position;
};
constexpr int64_t kPlaceWords = sizeof(SparePlace) / sizeof(Word);
constexpr int64_t kSpareWords = kPlaceWords + kLanes;

HWY_INLINE IntVec load_words(const Word* words) { return hn::BitCast(IntTag(), Whole::load(words)); }
HWY_INLINE void store_words(IntVec words, Word* to) { Whole::store(hn::BitCast(Tag(), words), to); }

/// The four weights of a word, in each lane.
struct Weights {
  HWY_INLINE void load(const Word* shorts, int64_t pitch) {
    SARDONYX_UNROLL for (int64_t row = 0; row < 2; ++row) {
      const IntVec both = load_words(shorts + row * pitch);
      rest[2 * row] = hn::ShiftRight<16>(hn::ShiftLeft<16>(both));
      rest[2 * row + 1] = hn::ShiftRight<16>(both);
    }
  }
  HWY_INLINE bool is_used_up() const {
    return hn::AllTrue(IntTag(), hn::Or(hn::Or(rest[0], rest[1]), hn::Or(rest[2], rest[3])) == splat_int(0));
  }

  IntVec rest[4];
};

/// What the two 16-bit sums of each lane have room for.
class Room {
 public:
  /// Takes as much off the weights as fits, and returns that as a word of bytes.
  HWY_INLINE IntVec take(Weights& weights) {
    IntVec word = splat_int(0);
    SARDONYX_UNROLL for (int i = 0; i < 4; ++i) {
      const IntVec taken =
          hn::Min(hn::Max(weights.rest[i], below_[i / 2]), hn::Min(above_[i / 2], splat_int(INT8_MAX)));
      above_[i / 2] -= hn::Max(taken, splat_int(0));
      below_[i / 2] -= hn::Min(taken, splat_int(0));
      weights.rest[i] -= taken;
      word = hn::Or(word, hn::ShiftLeftSame(hn::And(taken, splat_int(UINT8_MAX)), 8 * i));
    }
    return word;
  }

  HWY_INLINE void reset() {
    above_[0] = above_[1] = splat_int(kRoom);
    below_[0] = below_[1] = splat_int(-kRoom);
  }

 private:
  static constexpr int32_t kRoom = INT16_MAX / UINT8_MAX;

  IntVec above_[2];
  IntVec below_[2];
};

int64_t split(const WeightSplit& given) {
  const WeightSplit job = given;
  int64_t count = 0;
  int64_t row = 0;
  Room room;
  for (int64_t segment = 0; segment < job.segments; ++segment) {
    room.reset();
    for (int64_t position = 0; position < job.segment_length; ++position, ++row) {
      if (job.words_together == 1 || position % 2 == 0) room.reset();
      Weights weights;
      weights.load(job.shorts + 2 * row * job.pitch, job.pitch);
      const IntVec word = room.take(weights);
      if (job.bytes) store_words(word, job.bytes + row * job.pitch);
      for (; !weights.is_used_up(); ++count) {
        Room own_room;
        own_room.reset();
        const IntVec spare = own_room.take(weights);
        if (!job.spares) continue;
        const SparePlace place{static_cast<int32_t>(segment), static_cast<int32_t>(position)};
        std::memcpy(job.spares + count * kSpareWords, &place, sizeof(place));
        store_words(spare, job.spares + count * kSpareWords + kPlaceWords);
      }
    }
  }
  return count;
}

/// The ones stay in memory, since AVX2 has no register left for them.
template <int kWords>
HWY_INLINE void add_products(IntVec& sum, const IntVec (&left)[kWords], const IntVec (&right)[kWords]) {
  alignas(sizeof(IntVec)) static constexpr struct Ones {
    constexpr Ones() {
      for (int16_t& lane : lanes) lane = 1;
    }
    int16_t lanes[2 * kLanes] = {};
  } kOnes;
  IntVec shorts;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(shorts.raw) : "v"(left[0].raw), "v"(right[0].raw));
  if constexpr (kWords == 2) {
    IntVec second;
    asm volatile("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
                 : "+v"(shorts.raw), "=&v"(second.raw)
                 : "v"(left[1].raw), "v"(right[1].raw));
  }
  asm volatile("vpmaddwd %2, %1, %1\n vpaddd %1, %0, %0" : "+v"(sum.raw), "+v"(shorts.raw) : "m"(kOnes));
}

HWY_INLINE IntVec broadcast_word(const Word* word) {
  int32_t bits = 0;
  std::memcpy(&bits, word, sizeof(bits));
  return splat_int(bits);
}

struct Panel {
  const PanelOperands& operands;
  const PanelSpares& spares;
  const IntegerOutput& out;
  /// Walks through the upcoming panel, and reaches its end with the last tile.
  uintptr_t ahead;
  uintptr_t ahead_step;
};

constexpr int rows_of_tile(int words_together) { return words_together == 1 ? 6 : 4; }

/// Takes as many tiles as there are, from `row` on.
template <int kTogether, int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_tiles(Panel& panel, int64_t row) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const PanelOperands& job = panel.operands;
  uintptr_t ahead = panel.ahead;
  const uintptr_t ahead_step = panel.ahead_step;
  for (; row + kRows <= job.row_count; row += kRows) {
    panel.out.prefetch<kRows, kVectors>(row);
    IntVec sums[kRows][kVectors];
    for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = splat_int(0); });
    const Word* rows[kRows];
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = job.rows[row + r];
    const auto take = [&]<int kWords>(int64_t position, const Word* weights) SARDONYX_LAMBDA {
      IntVec right[kVectors][kWords];
      for_tile<kWords, kVectors>(
          [&](int w, int v) SARDONYX_LAMBDA { right[v][w] = load_words(weights + w * kWidth + v * kLanes); });
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
        IntVec left[kWords];
        SARDONYX_UNROLL for (int w = 0; w < kWords; ++w) left[w] = broadcast_word(rows[r] + position + w);
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) add_products(sums[r][v], left, right[v]);
      }
    };
    const Word* weights = job.panel;
    for (int64_t segment = 0; segment < job.segment_count; ++segment) {
      int64_t position = job.shift + job.segment_offsets[segment];
      for (const int64_t end = position + (job.segment_length & -2); position != end; position += 2) {
        SARDONYX_UNROLL for (int64_t byte = 0; byte < 2 * kWidth * int64_t{sizeof(Word)};
                             byte += 2 * kLineBytes) prefetch_to_l2(ahead + byte);
        SARDONYX_UNROLL for (int w = 0; w < 2; w += kTogether)
            take.template operator()<kTogether>(position + w, weights + w * kWidth);
        weights += 2 * kWidth;
        ahead += ahead_step;
        keep_counting(position, weights, ahead);
      }
      if (job.segment_length % 2 == 0) continue;
      take.template operator()<1>(position, weights);
      weights += kWidth;
    }
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Word* spare = panel.spares.spares + panel.spares.starts[v] * kSpareWords;
      for (const Word* end = panel.spares.spares + panel.spares.starts[v + 1] * kSpareWords; spare != end;
           spare += kSpareWords) {
        SparePlace place;
        std::memcpy(&place, spare, sizeof(place));
        const int64_t position = job.shift + job.segment_offsets[place.segment] + place.position;
        const IntVec right[1] = {load_words(spare + kPlaceWords)};
        SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
          const IntVec left[1] = {broadcast_word(rows[r] + position)};
          add_products(sums[r][v], left, right);
        }
      }
    }
    panel.out.finish<rows_of_tile(kTogether)>(sums, job.columns, row);
  }
  panel.ahead = ahead;
  return row;
}

template <int kTogether, int kVectors = kGroup>
HWY_INLINE void multiply_rows(const PanelOperands& job, const PanelSpares& spares, const IntegerOutput& out) {
  if constexpr (kVectors > 1) {
    if (job.columns <= (kVectors - 1) * kLanes)
      return multiply_rows<kTogether, kVectors - 1>(job, spares, out);
  }
  constexpr uint32_t kRows = rows_of_tile(kTogether);
  constexpr uint32_t kRoundBytes = size_t{2} * kVectors * kLanes * sizeof(Word);
  const uint32_t tiles = (static_cast<uint32_t>(job.row_count) + kRows - 1) / kRows;
  Panel panel{.operands = job,
              .spares = spares,
              .out = out,
              .ahead = reinterpret_cast<uintptr_t>(job.upcoming),
              .ahead_step = (kRoundBytes + tiles - 1) / tiles};
  int64_t row = multiply_tiles<kTogether, kRows, kVectors>(panel, 0);
  if (row + 2 <= job.row_count) row = multiply_tiles<kTogether, 2, kVectors>(panel, row);
  if (row < job.row_count) multiply_tiles<kTogether, 1, kVectors>(panel, row);
}

void multiply_panel(const PanelOperands& operands, const PanelSpares& spares, const Requantization& job,
                    const PanelPlace& place) {
  IntegerOutput out(job, place);
  out.requantizer.choose_columns(place.column, operands.columns);
  spares.words_together == 1 ? multiply_rows<1>(operands, spares, out)
                             : multiply_rows<2>(operands, spares, out);
}

}  // namespace
}  // namespace pairs

const BytePairKernels kBytePairKernels{
    .tiles = {.lanes = kLanes, .most_panel_vectors = kGroup, .tile_rows = {6, 6, 6, 6}},
    .spare_words = pairs::kSpareWords,
    .split = pairs::split,
    .multiply_panel = pairs::multiply_panel};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
#endif
