// These come in few shapes, since each is compiled for several types. A tile with too few rows repeats its
// last.

#include "cpu/kernels/matrices/cache_rows.h"
#include "cpu/kernels/matrices/elements.h"
#include "cpu/kernels/matrices/matrices.h"
#include "cpu/kernels/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

void update_state(const StateUpdate& given);
void multiply_row_block(const RowBlock& given);
void decode_blocks(const CodedBlocks& given);
void advance_lstm(const LstmCells& job);
extern const CacheKernels kCacheKernels;

namespace {

struct SquaredDistances : MatrixElements<float> {
  HWY_INLINE static void add_term(Vec& sum, Vec left, Vec right) {
    const Vec difference = left - right;
    sum = hn::MulAdd(difference, difference, sum);
  }
};

constexpr int kPanelVectors = 2;

/// Only a lone multiply-add leaves registers for six rows.
template <class Kind>
constexpr int kPanelRows = kRegisters == 32 || std::is_same_v<Kind, MatrixElements<double>> ? 6 : 4;

/// Stores the first rows and columns of a tile, from `row` and `column` of `out` on. The last vector has at
/// least one of them.
template <class Kind, int kRows, int kVectors>
HWY_INLINE void store_tile(const typename Kind::Vector (&sums)[kRows][kVectors], int64_t rows,
                           int64_t columns, const Destination& out, int64_t row, int64_t column) {
  constexpr int64_t kCount = Kind::kCount;
  if (!out.bias && !out.addend && !out.clamps()) {
    const int64_t pitch = out.pitch;
    Word* const data = out.data + row * pitch + column * Kind::kWords;
    const int64_t last = columns - (kVectors - 1) * kCount;
    return for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
      if (r < rows)
        Kind::store(sums[r][v], Kind::at(data + r * pitch) + v * kCount, v < kVectors - 1 ? kCount : last);
    });
  }
  typename Kind::Element spilled[kRows * kVectors * kCount];
  for_tile<kRows, kVectors>(
      [&](int r, int v) SARDONYX_LAMBDA { Kind::store(sums[r][v], spilled + (r * kVectors + v) * kCount); });
  Kind::finish_rows(spilled, kVectors * kCount, rows, columns, out, row, column);
}

template <class Kind, int kRows, int kVectors>
HWY_NOINLINE void multiply_panel_tile(const PanelOperands& job, int64_t first_row, const Destination& out) {
  using T = typename Kind::Element;
  constexpr int64_t kWidth = kVectors * Kind::kCount;
  const int64_t row_count = HWY_MIN(kRows, job.row_count - first_row);
  const T* rows[kRows];
  SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) {
    rows[r] = Kind::at(job.rows[first_row + HWY_MIN(r, row_count - 1)]) + job.shift;
    __builtin_prefetch(out.data + (first_row + HWY_MIN(r, row_count - 1)) * out.pitch + job.columns - 1);
  }
  typename Kind::Vector sums[kRows][kVectors];
  for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = Kind::zero(); });
  const T* panel = Kind::at(job.panel);
  for (int64_t k = 0; k < job.segment_length; ++k, panel += kWidth) {
    typename Kind::Vector right[kVectors];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = Kind::load(panel + v * Kind::kCount);
    for_tile<kRows, kVectors>(
        [&](int r, int v) SARDONYX_LAMBDA { Kind::add_term(sums[r][v], Kind::splat(rows[r][k]), right[v]); });
  }
  store_tile<Kind>(sums, row_count, job.columns / Kind::kWords, out, first_row, 0);
}

template <class Kind>
void multiply_typed_panel(const PanelOperands& job, const Destination& out) {
  constexpr int kRows = kPanelRows<Kind>;
  const bool is_wide = job.columns > Kind::kCount * Kind::kWords;
  const auto high = is_wide ? multiply_panel_tile<Kind, kRows, 2> : multiply_panel_tile<Kind, kRows, 1>;
  int64_t row = 0;
  // A last row of a narrow panel waits as long for its sums as a whole tile does.
  for (; row < job.row_count - (is_wide ? 1 : 0); row += kRows) high(job, row, out);
  if (row < job.row_count) multiply_panel_tile<Kind, 1, 2>(job, row, out);
}

template <class Kind>
constexpr Tiles kTilesOf{.lanes = Kind::kCount * Kind::kWords,
                         .most_panel_vectors = kPanelVectors,
                         .tile_rows = {kPanelRows<Kind>, kPanelRows<Kind>},
                         .multiply_panel = multiply_typed_panel<Kind>};

/// For small matrices, whose sums stay in registers while a strip of the right operand is read. Only a strip
/// of one vector may be partly idle.
template <class Kind, int kVectors>
HWY_NOINLINE void multiply_strip(const StackedProducts& given, int64_t column) {
  using T = typename Kind::Element;
  constexpr int kRows = 4;
  const StackedProducts job = given;
  const int64_t width = kVectors > 1 ? Kind::kCount : HWY_MIN(Kind::kCount, job.columns - column);
  for (int64_t first = 0; first < job.rows; first += kRows) {
    const int64_t height = HWY_MIN(kRows, job.rows - first);
    for (int64_t index = 0; index < job.count; ++index) {
      const T* rows[kRows];
      SARDONYX_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
          Kind::at(job.left.data + index * job.left.step + (first + HWY_MIN(r, height - 1)) * job.left.pitch);
      typename Kind::Vector sums[kRows][kVectors];
      for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = Kind::zero(); });
      const Word* strip = job.right.data + index * job.right.step + column * Kind::kWords;
      for (int64_t k = 0; k < job.depth; ++k) {
        const T* line = Kind::at(strip + k * job.right.pitch);
        if constexpr (kVectors > 1) {
          // The same parts of the next product's operands.
          prefetch_to_l2(reinterpret_cast<uintptr_t>(line) + job.right.step * sizeof(Word));
          prefetch_to_l2(reinterpret_cast<uintptr_t>(rows[0]) + job.left.step * sizeof(Word) +
                         k * kRows * sizeof(T));
        }
        for_tile<kRows, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
          Kind::add_term(sums[r][v], Kind::splat(rows[r][k]),
                         kVectors > 1 ? Kind::load(line + v * Kind::kCount) : Kind::load(line, width));
        });
      }
      store_tile<Kind>(sums, height, kVectors * width, given.out, index * job.rows + first, column);
    }
  }
}

/// Adds `kSteps` rows of a right operand, each times its factor, to sums in memory.
template <class Kind, int kSteps, class T>
HWY_INLINE void add_weighted_rows(const T* factors, const T* right, int64_t pitch, int64_t columns, T* sums) {
  typename Kind::Vector left[kSteps];
  SARDONYX_UNROLL for (int k = 0; k < kSteps; ++k) left[k] = Kind::splat(factors[k]);
  int64_t column = 0;
  const auto add = [&](auto... count) SARDONYX_LAMBDA {
    auto sum = Kind::load(sums + column);
    SARDONYX_UNROLL for (int k = 0; k < kSteps; ++k)
        Kind::add_term(sum, left[k], Kind::load(right + k * pitch + column, count...));
    Kind::store(sum, sums + column);
  };
  for (; column + Kind::kCount <= columns; column += Kind::kCount) add();
  if (column < columns) add(columns - column);
}

/// For few rows and a wide right operand, which is read in long runs while the sums stay in the cache.
template <class Kind>
HWY_NOINLINE void multiply_streams(const StackedProducts& job, int64_t index) {
  using T = typename Kind::Element;
  constexpr int64_t kSums = 4096 / Kind::kWords;
  constexpr int kSteps = 4;
  const int64_t width = kSums / HWY_MAX(job.rows, 2) / Kind::kCount * Kind::kCount;
  const int64_t pitch = job.right.pitch / Kind::kWords;
  const Word* left = job.left.data + index * job.left.step;
  alignas(kLineBytes) T sums[kSums];
  for (int64_t first = 0; first < job.columns; first += width) {
    const int64_t columns = HWY_MIN(width, job.columns - first);
    const int64_t stored = (columns + Kind::kCount - 1) / Kind::kCount * Kind::kCount;
    std::memset(sums, 0, job.rows * stored * sizeof(T));
    const T* right = Kind::at(job.right.data + index * job.right.step) + first;
    for (int64_t k = 0; k < job.depth;) {
      const bool is_whole = k + kSteps <= job.depth;
      for (int64_t row = 0; row < job.rows; ++row) {
        const T* factors = Kind::at(left + row * job.left.pitch) + k;
        if (is_whole) {
          add_weighted_rows<Kind, kSteps>(factors, right + k * pitch, pitch, columns, sums + row * stored);
        } else {
          add_weighted_rows<Kind, 1>(factors, right + k * pitch, pitch, columns, sums + row * stored);
        }
      }
      k += is_whole ? kSteps : 1;
    }
    Kind::finish_rows(sums, stored, job.rows, columns, job.out, index * job.rows, first);
  }
}

constexpr int kShallowVectors = 8;

/// A shallow product spends its time storing, so this goes along the rows. Returns how many columns it took.
template <class Kind>
HWY_NOINLINE int64_t multiply_along_rows(const StackedProducts& given) {
  constexpr int kVectors = kShallowVectors;
  constexpr int64_t kWidth = kVectors * Kind::kCount;
  // So many columns of the right operand stay in the first-level cache.
  constexpr int64_t kBand = 1024 / Kind::kWords;
  const StackedProducts job = given;
  const int64_t columns = job.columns / kWidth * kWidth;
  for (int64_t band = 0; band < columns; band += kBand) {
    for (int64_t row = 0; row < job.count * job.rows; ++row) {
      const auto* left =
          Kind::at(job.left.data + row / job.rows * job.left.step + row % job.rows * job.left.pitch);
      const Word* right = job.right.data + row / job.rows * job.right.step;
      for (int64_t column = band; column < HWY_MIN(band + kBand, columns); column += kWidth) {
        typename Kind::Vector sums[1][kVectors];
        for_tile<1, kVectors>([&](int r, int v) SARDONYX_LAMBDA { sums[r][v] = Kind::zero(); });
        for (int64_t k = 0; k < job.depth; ++k) {
          const auto* line = Kind::at(right + k * job.right.pitch) + column;
          for_tile<1, kVectors>([&](int r, int v) SARDONYX_LAMBDA {
            Kind::add_term(sums[r][v], Kind::splat(left[k]), Kind::load(line + v * Kind::kCount));
          });
        }
        store_tile<Kind>(sums, 1, kWidth, given.out, row, column);
      }
    }
  }
  return columns;
}

template <class Kind>
void multiply_in_place(const StackedProducts& job) {
  // A strip would wait for each of its sums, or for each row of a right operand that is far away.
  constexpr int64_t kMostNearVectors = 512;
  const int64_t vectors = job.columns / Kind::kCount;
  const bool is_near = vectors * job.depth <= kMostNearVectors && (job.rows > 1 || job.depth < 16);
  constexpr bool kIsReal = std::is_floating_point_v<typename Kind::Element>;
  const bool is_shallow = kIsReal && job.depth <= kShallowDepth && vectors >= kShallowVectors;
  if (!is_shallow && job.rows <= kRowsInPlace && vectors > 2 && !is_near) {
    for (int64_t index = 0; index < job.count; ++index) multiply_streams<Kind>(job, index);
    return;
  }
  int64_t column = 0;
  if constexpr (kIsReal) {
    if (is_shallow) column = multiply_along_rows<Kind>(job);
    for (; column + 2 * Kind::kCount <= job.columns; column += 2 * Kind::kCount)
      multiply_strip<Kind, 2>(job, column);
  }
  for (; column < job.columns; column += Kind::kCount) multiply_strip<Kind, 1>(job, column);
}

void copy_to_panels(const Word* in, int64_t pitch, int64_t rows, int64_t panels, int64_t width, Word* out) {
  // The processor's own prefetching does not cross from one row to the next.
  constexpr int64_t kRowsAhead = 6;
  const uintptr_t ahead = kRowsAhead * pitch * sizeof(Word);
  for (int64_t row = 0; row < rows; ++row) {
    const Word* from = in + row * pitch;
    for (int64_t panel = 0; panel < panels; ++panel) {
      Word* to = out + (panel * rows + row) * width;
      for (int64_t i = 0; i < width; i += kLanes, from += kLanes) {
        prefetch_to_l2(reinterpret_cast<uintptr_t>(from) + ahead);
        Whole::store(Whole::load(from), to + i);
      }
    }
  }
}

constexpr int kDotRows = 4;

/// Writes the dot products of some rows with `kColumns` columns to `dots`, row by row.
template <class Kind, int kColumns, class T>
HWY_INLINE void dot_tile(const T* const (&rows)[kDotRows], const T* columns, int64_t pitch, int64_t depth,
                         T* dots) {
  typename Kind::Vector sums[kDotRows][kColumns];
  for_tile<kDotRows, kColumns>([&](int r, int c) SARDONYX_LAMBDA { sums[r][c] = Kind::zero(); });
  int64_t k = 0;
  const auto add = [&](auto... count) SARDONYX_LAMBDA {
    for_tile<kDotRows, kColumns>([&](int r, int c) SARDONYX_LAMBDA {
      Kind::add_term(sums[r][c], Kind::load(rows[r] + k, count...),
                     Kind::load(columns + c * pitch + k, count...));
    });
  };
  // The processor's own prefetching is slow to start on each short row.
  const uintptr_t ahead = kDotRows * (rows[1] - rows[0]) * sizeof(T);
  for (; k + Kind::kCount <= depth; k += Kind::kCount) {
    SARDONYX_UNROLL for (int r = 0; r < kDotRows; ++r)
        prefetch_to_l2(reinterpret_cast<uintptr_t>(rows[r] + k) + ahead);
    add();
  }
  if (k < depth) add(depth - k);
  for_tile<kDotRows, kColumns>([&](int r, int c) SARDONYX_LAMBDA {
    dots[r * kColumns + c] = hn::GetLane(hn::SumOfLanes(typename Kind::ElementTag(), sums[r][c]));
  });
}

template <class Kind>
void multiply_by_columns(const StackedProducts& given) {
  using T = typename Kind::Element;
  const StackedProducts job = given;
  const Destination& out = job.out;
  const int64_t pitch = job.right.pitch / Kind::kWords;
  for (int64_t index = 0; index < job.count; ++index) {
    const T* right = Kind::at(job.right.data + index * job.right.step);
    for (int64_t first = 0; first < job.rows; first += kDotRows) {
      const int64_t height = HWY_MIN(kDotRows, job.rows - first);
      const T* rows[kDotRows];
      SARDONYX_UNROLL for (int r = 0; r < kDotRows; ++r) rows[r] =
          Kind::at(job.left.data + index * job.left.step + (first + HWY_MIN(r, height - 1)) * job.left.pitch);
      for (int64_t column = 0; column < job.columns; column += 2) {
        const int64_t width = HWY_MIN(2, job.columns - column);
        T dots[kDotRows * 2];
        if (width == 2) {
          dot_tile<Kind, 2>(rows, right + column * pitch, pitch, job.depth, dots);
        } else {
          dot_tile<Kind, 1>(rows, right + column * pitch, pitch, job.depth, dots);
        }
        for (int64_t c = 0; c < width; ++c) {
          for (int64_t r = 0, row = index * job.rows + first; r < height; ++r, ++row) {
            T sum = dots[r * width + c];
            if (out.bias) sum += Kind::at(out.bias)[column + c];
            if (out.addend) sum += Kind::at(out.addend + row * out.addend_pitch)[column + c];
            if constexpr (std::is_same_v<T, float>) {
              sum = sum < out.lowest ? out.lowest : sum;
              sum = sum > out.highest ? out.highest : sum;
            }
            Kind::at(out.data + row * out.pitch)[column + c] = sum;
          }
        }
      }
    }
  }
}

template <class T>
constexpr ProductKernels products_of() {
  using Kind = MatrixElements<T>;
  ProductKernels kernels{.words = Kind::kWords,
                         .elements = Kind::kCount,
                         .tiles = nullptr,
                         .multiply_in_place = multiply_in_place<Kind>,
                         .multiply_by_columns = multiply_by_columns<Kind>};
  if constexpr (!std::is_same_v<T, float>) kernels.tiles = &kTilesOf<Kind>;
  return kernels;
}

// Unsigned arithmetic wraps, and has the bits that signed arithmetic should.
constexpr MatrixKernels kMatrixKernels{.floats = products_of<float>(),
                                       .doubles = products_of<double>(),
                                       .ints32 = products_of<uint32_t>(),
                                       .ints64 = products_of<uint64_t>(),
                                       .distance_tiles = &kTilesOf<SquaredDistances>,
                                       .copy_to_panels = copy_to_panels,
                                       .advance_lstm = advance_lstm,
                                       .update_state = update_state,
                                       .rows = {.multiply = multiply_row_block, .decode = decode_blocks},
                                       .caches = &kCacheKernels};

}  // namespace

void add_matrix_kernels(Kernels& table) { table.matrices = &kMatrixKernels; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
