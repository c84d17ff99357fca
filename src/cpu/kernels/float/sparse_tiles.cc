#include "cpu/kernels/float/sparse_tiles.h"

#include "cpu/kernels/float/float_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

constexpr int kVectorsOfPanel = FloatSums::kUsualVectors;
constexpr int64_t kColumnsOfPanel = kVectorsOfPanel * kLanes;
// With fewer sums than six, each would wait for its last term.
constexpr int kLeastPanels = (6 + kVectorsOfPanel - 1) / kVectorsOfPanel;
constexpr int kUsualPanels = kRegisters == 16 ? 5 : kLanes == 16 ? 2 : 4;

HWY_INLINE uint64_t zero_bits(Vec v) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(Tag(), v == zero(), bytes);
  return bytes[0] | uint64_t{bytes[1]} << 8;
}

int64_t find_non_zeros(const float* const* rows, int64_t row_count, int64_t position, int64_t length,
                       uint64_t* out) {
  int64_t count = 0;
  for (int64_t row = 0; row < row_count; ++row) {
    const float* in = rows[row] + position;
    uint64_t zeros = 0;
    if (length == 64) {
      SARDONYX_UNROLL for (int64_t i = 0; i < 64; i += kLanes) zeros |= zero_bits(Whole::load(in + i)) << i;
    } else {
      for_vectors(length, [&](int64_t i, auto access)
                              SARDONYX_LAMBDA { zeros |= zero_bits(access.load(in + i)) << i; });
    }
    out[row] = ~zeros & ~uint64_t{0} >> (64 - length);
    count += __builtin_popcountll(out[row]);
  }
  return count;
}

/// As accumulate(), but one instruction also loads the weights.
HWY_INLINE void accumulate_from(Vec& sum, Vec left, const float* weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0"
               : "+v"(sum.raw)
               : "v"(left.raw), "m"(*reinterpret_cast<const float(*)[kLanes]>(weights)));
#else
  accumulate(sum, left, Whole::load(weights));
#endif
}

/// One row at a time, so every multiply-add has a load of its own. The piece of the panels stays in the
/// first-level cache.
template <int kPanels>
HWY_NOINLINE void multiply_sparse_rows(const SparsePiece& given) {
  constexpr int kVectors = kPanels * kVectorsOfPanel;
  const SparsePiece job = given;
  const FloatOutput out{job.out ? *job.out : Destination{}};
  uint64_t upcoming_rows = job.upcoming_rows;
  const int64_t prefetches = (__builtin_popcountll(upcoming_rows) + job.row_count - 1) / job.row_count;
  float* carried = job.sums;
  for (int64_t row = 0; row < job.row_count; ++row, carried += kVectors * kLanes) {
    for (int64_t i = 0; i < prefetches && upcoming_rows != 0; ++i, upcoming_rows &= upcoming_rows - 1) {
      auto ahead =
          reinterpret_cast<uintptr_t>(job.upcoming + __builtin_ctzll(upcoming_rows) * kColumnsOfPanel);
      SARDONYX_UNROLL for (int panel = 0; panel < kPanels; ++panel, ahead += job.panel_step * sizeof(float)) {
        SARDONYX_UNROLL for (size_t byte = 0; byte < kColumnsOfPanel * sizeof(float); byte += kLineBytes)
            prefetch_to_l2(ahead + byte);
      }
    }
    if (job.out) out.template prefetch<1, kVectors>(row);

    Vec sums[1][kVectors];
    if (job.is_first) {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[0][v] = zero();
    } else {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[0][v] = Whole::load(carried + v * kLanes);
    }
    const float* left = job.rows[row] + job.position;
    for (uint64_t rest = job.non_zeros[row]; rest != 0; rest &= rest - 1) {
      const uint64_t k = __builtin_ctzll(rest);
      const Vec factor = splat(left[k]);
      const float* weights = job.panel + k * kColumnsOfPanel;
      SARDONYX_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
        if (panel > 0) weights += job.panel_step;
        // Intel's processors split an instruction whose address has an index, so none may be formed.
        asm("" : "+r"(weights));
        SARDONYX_UNROLL for (int v = 0; v < kVectorsOfPanel; ++v)
            accumulate_from(sums[0][panel * kVectorsOfPanel + v], factor, weights + v * kLanes);
      }
    }
    if (job.out) {
      out.finish(sums, kVectors * kLanes, row);
    } else {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) Whole::store(sums[0][v], carried + v * kLanes);
    }
  }
}

template <int kPanels = kUsualPanels + 1>
void multiply_sparse_piece(const SparsePiece& job) {
  if constexpr (kPanels > kLeastPanels) {
    if (job.panels < kPanels) return multiply_sparse_piece<kPanels - 1>(job);
  }
  multiply_sparse_rows<kPanels>(job);
}

// The two kinds of tile take equally long at 0.72 with AVX2. The other bounds leave a wider margin: AVX-512's
// pieces are shorter, and many processors with 128 bits load fewer vectors than they can multiply.
constexpr double kMostDensity = kLanes == 8 ? 0.68 : kLanes == 16 ? 0.58 : 0.4;

constexpr SparseTiles kSparseTiles{.least_panels = kLeastPanels,
                                   .usual_panels = kUsualPanels,
                                   .most_density = kMostDensity,
                                   .find_non_zeros = find_non_zeros,
                                   .multiply = multiply_sparse_piece<>};

}  // namespace

void add_sparse_tiles(Kernels& table) { table.sparse_tiles = &kSparseTiles; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
