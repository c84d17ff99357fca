#include "cpu/kernels/matrices/cache_rows.h"

#include <hwy/cache_control.h>

#include "cpu/kernels/first_lanes.h"
#include "cpu/kernels/matrices/narrow_tiles.h"
#include "cpu/kernels/matrices/stored_types.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// With four keys, or four vectors of a value, the sums of this many queries fill 16 registers.
constexpr int kMostTileQueries = 3;

template <class Rows>
HWY_INLINE Vec load_features(const std::byte* row, int64_t first, Whole /*access*/) {
  return Rows::load(reinterpret_cast<const typename Rows::Element*>(row) + first);
}

template <class Rows>
HWY_INLINE Vec load_features(const std::byte* row, int64_t first, Part access) {
  using Element = typename Rows::Element;
  const Element* from = reinterpret_cast<const Element*>(row) + first;
  if constexpr (std::is_same_v<Element, float>) {
    return access.load(from);
  } else {
    Element lanes[kLanes] = {};
    std::memcpy(lanes, from, access.count * sizeof(Element));
    return Rows::load(lanes);
  }
}

HWY_INLINE void store_features(Vec v, float* to, Whole /*access*/) { Whole::store(v, to); }
HWY_INLINE void store_features(Vec v, float* to, Part access) {
  store_first_lanes(v, Tag(), to, static_cast<int64_t>(access.count));
}

/// Brings the next job's rows into the second cache, at an even pace. It reads several parts of them side by
/// side, because memory serves one core a third faster that way. The addresses may lie beyond the rows.
struct RowPrefetcher {
  static constexpr int64_t kParts = 4;
  static constexpr int64_t kLineBytes = 64;

  HWY_INLINE static void fetch(uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }

  /// Called for each four vectors that a tile loads.
  HWY_INLINE void advance() {
    owed_bytes += step;
    if (owed_bytes < kParts * kLineBytes) return;
    owed_bytes -= kParts * kLineBytes;
    uintptr_t address = next;
    SARDONYX_UNROLL for (int64_t part = 0; part < kParts; ++part, address += part_bytes) fetch(address);
    next += kLineBytes;
  }

  /// In the first part.
  uintptr_t next;
  int64_t part_bytes;
  int64_t step;
  int64_t owed_bytes = 0;
};

struct NoPrefetcher {
  HWY_INLINE static void advance() {}
};

#if HWY_TARGET != HWY_SCALAR
template <class D, class V>
HWY_INLINE void store_sum_of_blocks(D tag, V v, float* out) {
  if constexpr (hn::MaxLanes(D()) == kScoreGroup) {
    hn::StoreU(v, tag, out);
  } else {
    const hn::Half<D> half;
    store_sum_of_blocks(half, hn::LowerHalf(half, v) + hn::UpperHalf(half, v), out);
  }
}
#endif

/// out[i] = the sum of the lanes of sums[i]
HWY_INLINE void store_four_sums(const Vec (&sums)[kScoreGroup], float* out) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < kScoreGroup; ++i) out[i] = hn::GetLane(sums[i]);
#else
  const Tag tag;
  const hn::Repartition<uint64_t, Tag> pairs;
  const auto ab = hn::BitCast(
      pairs, hn::InterleaveLower(tag, sums[0], sums[1]) + hn::InterleaveUpper(tag, sums[0], sums[1]));
  const auto cd = hn::BitCast(
      pairs, hn::InterleaveLower(tag, sums[2], sums[3]) + hn::InterleaveUpper(tag, sums[2], sums[3]));
  store_sum_of_blocks(tag,
                      hn::BitCast(tag, hn::InterleaveLower(pairs, ab, cd)) +
                          hn::BitCast(tag, hn::InterleaveUpper(pairs, ab, cd)),
                      out);
#endif
}

/// Some queries, and a block of the rows.
struct CacheTile {
  int64_t first_query;
  int64_t begin;
  int64_t end;
};

template <class Rows, int kQueries, class Prefetcher>
HWY_NOINLINE void score_tile(const CacheProduct& job, const CacheTile& given, Prefetcher& progress) {
  const CacheTile tile = given;
  Prefetcher prefetcher = progress;
  const StoredRows rows = job.rows;
  const int64_t score_pitch = job.score_pitch;
  const float* queries = job.vectors + tile.first_query * rows.features;
  float* scores = job.scores + tile.first_query * score_pitch;
  for (int64_t first = tile.begin; first < tile.end; first += kScoreGroup) {
    const std::byte* keys[kScoreGroup];
    Vec sums[kQueries][kScoreGroup];
    SARDONYX_UNROLL for (int k = 0; k < kScoreGroup; ++k) {
      keys[k] = rows.data + HWY_MIN(first + k, tile.end - 1) * rows.pitch_bytes;
      SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][k] = zero();
    }
    for_vectors(rows.features, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      prefetcher.advance();
      Vec parts[kQueries];
      SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) parts[q] =
          access.load(queries + q * rows.features + i);
      SARDONYX_UNROLL for (int k = 0; k < kScoreGroup; ++k) {
        const Vec key = load_features<Rows>(keys[k], i, access);
        SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) accumulate(sums[q][k], parts[q], key);
      }
    });
    SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q)
        store_four_sums(sums[q], scores + q * score_pitch + first);
  }
  progress = prefetcher;
}

/// One query does so little with a key that prefetching would slow it down whenever the keys are in a cache.
/// It reads four parts of them side by side instead, which the processor's own prefetcher follows.
void score_lone_query(const CacheProduct& job) {
  const StoredRows rows = job.rows;
  const float* query = job.vectors;
  float* scores = job.scores;
  const int64_t part = (rows.count + kScoreGroup - 1) / kScoreGroup;
  for (int64_t row = 0; row < part; ++row) {
    const std::byte* keys[kScoreGroup];
    Vec sums[kScoreGroup];
    SARDONYX_UNROLL for (int k = 0; k < kScoreGroup; ++k) {
      keys[k] = rows.data + HWY_MIN(row + k * part, rows.count - 1) * rows.pitch_bytes;
      sums[k] = zero();
    }
    for_vectors(rows.features, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      const Vec left = access.load(query + i);
      SARDONYX_UNROLL for (int k = 0; k < kScoreGroup; ++k)
          accumulate(sums[k], left, load_features<Float32Rows>(keys[k], i, access));
    });
    float found[kScoreGroup];
    store_four_sums(sums, found);
    SARDONYX_UNROLL for (int k = 0; k < kScoreGroup; ++k) scores[row + k * part] = found[k];
  }
}

/// Only the last vector may be partial.
template <class Rows, int kQueries, int kVectors, class Prefetcher, class Access>
HWY_INLINE void weigh_band(const CacheProduct& job, const CacheTile& tile, Prefetcher& prefetcher,
                           int64_t column, Access last) {
  constexpr int64_t kElementBytes = sizeof(typename Rows::Element);
  const StoredRows rows = job.rows;
  float* out = job.vectors + tile.first_query * rows.features + column;
  const float* weights = job.scores + tile.first_query * job.score_pitch;
  Vec sums[kQueries][kVectors];
  SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) {
    const float* from = out + q * rows.features;
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[q][v] =
        v + 1 < kVectors ? Whole::load(from + v * kLanes) : last.load(from + v * kLanes);
  }
  for (int64_t row = tile.begin; row < tile.end; ++row) {
    const std::byte* values = rows.data + row * rows.pitch_bytes + column * kElementBytes;
    if (kVectors >= 4 || row % 4 == 0) prefetcher.advance();
    if (kVectors == 8) prefetcher.advance();
    Vec factors[kQueries];
    SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) factors[q] = splat(weights[q * job.score_pitch + row]);
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec value = v + 1 < kVectors ? load_features<Rows>(values, v * kLanes, Whole{})
                                         : load_features<Rows>(values, v * kLanes, last);
      SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) {
        // With registers to spare, a fixed order only makes GCC keep a sum in memory.
        if constexpr (kQueries < kMostTileQueries) {
          sums[q][v] = hn::MulAdd(factors[q], value, sums[q][v]);
        } else {
          accumulate(sums[q][v], factors[q], value);
        }
      }
    }
  }
  SARDONYX_UNROLL for (int q = 0; q < kQueries; ++q) {
    float* to = out + q * rows.features;
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      v + 1 < kVectors ? Whole::store(sums[q][v], to + v * kLanes)
                       : store_features(sums[q][v], to + v * kLanes, last);
    }
  }
}

/// Takes fewer than four vectors.
template <class Rows, int kQueries, class Prefetcher>
HWY_NOINLINE void weigh_last_bands(const CacheProduct& job, const CacheTile& tile, Prefetcher& progress,
                                   int64_t done) {
  Prefetcher prefetcher = progress;
  const int64_t features = job.rows.features;
  if (done + 2 * kLanes <= features) {
    weigh_band<Rows, kQueries, 2>(job, tile, prefetcher, done, Whole{});
    done += 2 * kLanes;
  }
  const auto rest = static_cast<size_t>(features - done);
  if (rest > kLanes) {
    weigh_band<Rows, kQueries, 2>(job, tile, prefetcher, done, Part{rest - kLanes});
  } else if (rest == kLanes) {
    weigh_band<Rows, kQueries, 1>(job, tile, prefetcher, done, Whole{});
  } else if (rest > 0) {
    weigh_band<Rows, kQueries, 1>(job, tile, prefetcher, done, Part{rest});
  }
  progress = prefetcher;
}

template <class Rows, int kQueries, class Prefetcher>
HWY_NOINLINE void weigh_tile(const CacheProduct& given, const CacheTile& given_tile, Prefetcher& progress) {
  constexpr int kVectors = 4;
  const CacheProduct job = given;
  const CacheTile tile = given_tile;
  Prefetcher prefetcher = progress;
  int64_t done = 0;
  if constexpr (kQueries == 1) {
    for (; done + 2 * kVectors * kLanes <= job.rows.features; done += 2 * kVectors * kLanes)
      weigh_band<Rows, 1, 2 * kVectors>(job, tile, prefetcher, done, Whole{});
  }
  for (; done + kVectors * kLanes <= job.rows.features; done += kVectors * kLanes)
    weigh_band<Rows, kQueries, kVectors>(job, tile, prefetcher, done, Whole{});
  progress = prefetcher;
  if (done < job.rows.features) weigh_last_bands<Rows, kQueries>(given, given_tile, progress, done);
}

void stream_bytes(const std::byte* in, size_t bytes, std::byte* out) {
  constexpr size_t kWidth = kLanes * sizeof(float);
  const hn::Rebind<uint32_t, Tag> words;
  // Only aligned vectors can be streamed.
  size_t done = HWY_MIN(-reinterpret_cast<uintptr_t>(out) % kWidth, bytes);
  if (done > 0) std::memcpy(out, in, done);
  for (; done + kWidth <= bytes; done += kWidth) {
    auto part = hn::Zero(words);
    std::memcpy(&part.raw, in + done, kWidth);
    hn::Stream(part, words, reinterpret_cast<uint32_t*>(out + done));
  }
  if (done < bytes) std::memcpy(out + done, in + done, bytes - done);
}

using TileFunction = void (*)(const CacheProduct&, const CacheTile&, RowPrefetcher&);

void run_cache_tiles(const CacheProduct& job, int64_t element_bytes,
                     const TileFunction (&tiles)[kMostTileQueries]) {
  const int64_t pitch = job.rows.pitch_bytes;
  const int64_t row_bytes = job.rows.features * element_bytes;
  const int64_t tile_count = (job.queries + kMostTileQueries - 1) / kMostTileQueries;
  const bool is_dense = pitch == row_bytes;
  RowPrefetcher prefetcher{
      .next = reinterpret_cast<uintptr_t>(job.upcoming),
      .part_bytes = job.rows.count * row_bytes / RowPrefetcher::kParts,
      .step = is_dense && job.upcoming ? (4 * kLanes * element_bytes + tile_count - 1) / tile_count : 0};
  // A block stays in the first cache for all its readers. Short ones keep memory busier, and long ones spare
  // calls where a row is little work.
  const int64_t block_rows = element_bytes == sizeof(float) && job.queries > 1 ? 16 : 32;
  for (int64_t begin = 0; begin < job.rows.count; begin += block_rows) {
    const int64_t end = HWY_MIN(begin + block_rows, job.rows.count);
    for (int64_t done = 0; done < job.queries;) {
      const int64_t left = job.queries - done;
      // A lone query has too few sums to keep the multipliers busy.
      const int64_t count = left == kMostTileQueries + 1 ? 2 : HWY_MIN(left, kMostTileQueries);
      tiles[count - 1](job, {.first_query = done, .begin = begin, .end = end}, prefetcher);
      done += count;
    }
    if (job.copy)
      stream_bytes(job.rows.data + begin * pitch, (end - begin) * pitch, job.copy + begin * pitch);
  }
  if (job.copy) hwy::FlushStream();
}

/// Whether floats are read once, by one tile, and nothing is gained by prefetching the next ones.
bool is_single_pass(const CacheProduct& job) {
  return !job.copy && (job.queries == 1 || (job.queries <= kMostTileQueries && !job.upcoming));
}

template <class Rows>
void score_keys(const CacheProduct& job) {
  if constexpr (std::is_same_v<Rows, Float32Rows>) {
    if (is_single_pass(job)) {
      if (job.queries == 1) return score_lone_query(job);
      NoPrefetcher none;
      const CacheTile all{.first_query = 0, .begin = 0, .end = job.rows.count};
      return job.queries == 2 ? score_tile<Rows, 2>(job, all, none) : score_tile<Rows, 3>(job, all, none);
    }
  }
  run_cache_tiles(job, sizeof(typename Rows::Element),
                  {score_tile<Rows, 1>, score_tile<Rows, 2>, score_tile<Rows, 3>});
}

template <class Rows>
void weigh_values(const CacheProduct& job) {
  if constexpr (std::is_same_v<Rows, Float32Rows>) {
    if (is_single_pass(job)) {
      NoPrefetcher none;
      const CacheTile all{.first_query = 0, .begin = 0, .end = job.rows.count};
      if (job.queries == 1) return weigh_tile<Rows, 1>(job, all, none);
      return job.queries == 2 ? weigh_tile<Rows, 2>(job, all, none) : weigh_tile<Rows, 3>(job, all, none);
    }
  }
  run_cache_tiles(job, sizeof(typename Rows::Element),
                  {weigh_tile<Rows, 1>, weigh_tile<Rows, 2>, weigh_tile<Rows, 3>});
}

template <class Rows>
void widen_rows(const StoredRows& given, float* out) {
  const StoredRows rows = given;
  for (int64_t row = 0; row < rows.count; ++row, out += rows.features) {
    for_vectors(rows.features, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      access.store(load_features<Rows>(rows.data + row * rows.pitch_bytes, i, access), out + i);
    });
  }
}

bool combine_rows(const float* factors, const StoredRows& given, float* out) {
  const StoredRows rows = given;
  auto is_finite = hn::FirstN(Tag(), kLanes);
  for_vectors(rows.features, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    Vec sum = splat(factors[0]) * load_features<Float32Rows>(rows.data, i, access);
    for (int64_t row = 1; row < rows.count; ++row) {
      accumulate(sum, splat(factors[row]),
                 load_features<Float32Rows>(rows.data + row * rows.pitch_bytes, i, access));
    }
    store_features(sum, out + i, access);
    is_finite = hn::And(is_finite, hn::Abs(sum) < splat(kInfinity));
  });
  return hn::AllTrue(Tag(), is_finite);
}

template <class Rows>
constexpr RowKernels kRowKernelsOf{score_keys<Rows>, weigh_values<Rows>, widen_rows<Rows>};

}  // namespace

extern const NarrowTiles kFloat16Tiles;
extern const NarrowTiles kBfloat16Tiles;
extern const CacheKernels kCacheKernels;
const CacheKernels kCacheKernels{.float32 = kRowKernelsOf<Float32Rows>,
                                 .float16 = kRowKernelsOf<Float16Rows>,
                                 .bfloat16 = kRowKernelsOf<Bfloat16Rows>,
                                 .int8 = kRowKernelsOf<Int8Rows>,
                                 .combine_rows = combine_rows,
                                 .float16_tiles = &kFloat16Tiles,
                                 .bfloat16_tiles = &kBfloat16Tiles};

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
