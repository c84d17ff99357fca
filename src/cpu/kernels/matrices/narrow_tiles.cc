#include "cpu/kernels/matrices/narrow_tiles.h"

#include "cpu/kernels/float/float_tiles.h"
#include "cpu/kernels/matrices/stored_types.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

extern const NarrowTiles kFloat16Tiles;
extern const NarrowTiles kBfloat16Tiles;

#ifdef SARDONYX_BASELINE
const NarrowTiles kFloat16Tiles{};
const NarrowTiles kBfloat16Tiles{};
#else
namespace {

constexpr int kNarrowVectors = FloatSums::kUsualVectors;
constexpr int64_t kNarrowWidth = kNarrowVectors * kLanes;

HWY_INLINE void store_narrow(Float16Rows /*type*/, Vec floats, uint16_t* to) {
  const hn::Rebind<hwy::float16_t, Tag> halves;
  hn::StoreU(hn::DemoteTo(halves, floats), halves, reinterpret_cast<hwy::float16_t*>(to));
}

HWY_INLINE void store_narrow(Bfloat16Rows /*type*/, Vec floats, uint16_t* to) {
  const hn::Rebind<int16_t, Tag> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::ShiftRight<16>(hn::BitCast(WordTag(), floats))), halves,
             reinterpret_cast<int16_t*>(to));
}

template <class Rows>
bool narrow_row(const float* in, int64_t count, uint16_t* out) {
  auto changed = hn::Zero(WordTag());
  const auto narrow = [&](Vec floats, uint16_t* to) SARDONYX_LAMBDA {
    store_narrow(Rows(), floats, to);
    changed = hn::Or(changed, hn::BitCast(WordTag(), hn::Xor(floats, Rows::load(to))));
  };
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) narrow(Whole::load(in + done), out + done);
  if (done < count) {
    uint16_t last[kLanes];
    narrow(Part{static_cast<size_t>(count - done)}.load(in + done), last);
    std::memcpy(out + done, last, (count - done) * sizeof(uint16_t));
  }
  return hn::AllTrue(WordTag(), changed == hn::Zero(WordTag()));
}

template <class Rows>
void widen_panel(const uint16_t* in, int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) Whole::store(Rows::load(in + i), out + i);
}

template <class Rows, int kRows>
HWY_NOINLINE void multiply_narrow_panels(const NarrowTile& given, const Destination& out) {
  constexpr int kVectors = panels_together(kRows) * kNarrowVectors;
  const NarrowTile job = given;
  const int64_t panel_size = job.depth * kNarrowWidth;
  Vec sums[kRows][kVectors];
  for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = zero(); });
  const uint16_t* weights = job.panels;
  for (int64_t k = job.shift; k < job.shift + job.depth; ++k, weights += kNarrowWidth) {
    Vec left[kRows];
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) left[r] = splat(job.rows[r][k]);
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec right = Rows::load(weights + v / kNarrowVectors * panel_size + v % kNarrowVectors * kLanes);
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) accumulate(sums[r][v], left[r], right);
    }
  }
  FloatOutput(out).finish(sums, kVectors * kLanes, 0);
}

template <class Rows, int kRows, bool kKeepsPanel>
HWY_NOINLINE void multiply_narrow_panel(const NarrowTile& given, const Destination& destination) {
  constexpr int64_t kRowBytes = kNarrowWidth * sizeof(uint16_t);
  // In each half of the next panel. If there are further rows, their tiles prefetch it at a gentler pace.
  constexpr int kLinesPerRound = kKeepsPanel ? 0 : kUnroll * kRowBytes / 2 / kLineBytes;
  const NarrowTile job = given;
  const FloatOutput out(destination);
  out.prefetch<kRows, kNarrowVectors>(0);
  const float* rows[kRows];
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = job.rows[r] + job.shift;
  Vec sums[kRows][kNarrowVectors];
  for_tile<kRows, kNarrowVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = zero(); });
  const auto take = [&](int64_t k) SARDONYX_LAMBDA {
    Vec right[kNarrowVectors];
    SARDONYX_UNROLL for (int v = 0; v < kNarrowVectors; ++v) {
      right[v] = Rows::load(job.panels + k * kNarrowWidth + v * kLanes);
      if constexpr (kKeepsPanel) Whole::store(right[v], job.widened + k * kNarrowWidth + v * kLanes);
    }
    SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(rows[r][k]);
      SARDONYX_UNROLL for (int v = 0; v < kNarrowVectors; ++v) accumulate(sums[r][v], left, right[v]);
    }
  };
  uintptr_t ahead = reinterpret_cast<uintptr_t>(job.panels) + job.depth * kRowBytes;
  const uintptr_t half = job.depth * kRowBytes / 2;
  int64_t k = 0;
  for (; k + kUnroll <= job.depth; k += kUnroll) {
    SARDONYX_UNROLL for (int line = 0; line < kLinesPerRound; ++line) {
      prefetch_to_l2(ahead);
      prefetch_to_l2(ahead + half);
      ahead += kLineBytes;
    }
    SARDONYX_UNROLL for (int i = 0; i < kUnroll; ++i) take(k + i);
  }
  for (; k < job.depth; ++k) take(k);
  out.finish(sums, kNarrowWidth, 0);
}

template <class Rows, int kRows = FloatSums::tile_rows(kNarrowVectors)>
void multiply_narrow_tile(const NarrowTile& job, const Destination& out) {
  if constexpr (kRows > 1) {
    if (job.row_count < kRows) return multiply_narrow_tile<Rows, kRows - 1>(job, out);
  }
  if constexpr (panels_together(kRows) > 1) {
    if (job.joins) return multiply_narrow_panels<Rows, kRows>(job, out);
  } else if (job.widened) {
    return multiply_narrow_panel<Rows, kRows, true>(job, out);
  }
  multiply_narrow_panel<Rows, kRows, false>(job, out);
}

template <class Rows>
constexpr NarrowTiles kNarrowTilesOf{narrow_row<Rows>, widen_panel<Rows>, multiply_narrow_tile<Rows>};

}  // namespace

const NarrowTiles kFloat16Tiles = kNarrowTilesOf<Float16Rows>;
const NarrowTiles kBfloat16Tiles = kNarrowTilesOf<Bfloat16Rows>;
#endif

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
