#pragma once

#include <cstddef>
#include <cstdint>

// The products of attention for a few queries, which read keys and values where they lie and in the type in
// which they are stored. The bits of a result depend neither on how its keys are divided among calls, nor on
// the other queries.
namespace sardonyx::cpu {

/// Scores are written in whole groups of this many, so a row of them needs room beyond its end.
inline constexpr int64_t kScoreGroup = 4;

/// Keys or values, as [count, features].
struct StoredRows {
  const std::byte* data;
  int64_t pitch_bytes;
  int64_t count;
  int64_t features;
};

/// Keys or values, and the queries that read them.
struct CacheProduct {
  StoredRows rows;
  int64_t queries;
  /// [queries, features]: the queries themselves, or their weighted sums of values.
  float* vectors;
  /// [queries, count]: the scores, or the weights.
  float* scores;
  int64_t score_pitch;
  /// If not null, the rows are adjacent, and are copied here as they are read. The copy passes the
  /// processor's caches by, which spares reading its target.
  std::byte* copy = nullptr;
  /// If not null, the rows of the next job, of which as many bytes are prefetched as this job has. They are
  /// never read.
  const std::byte* upcoming = nullptr;
};

/// Those for one type of element.
struct RowKernels {
  /// scores[query, i] = dot(vectors[query], rows[i])
  void (*score_keys)(const CacheProduct&);
  /// vectors[query] += the sum of scores[query, i] * rows[i]
  void (*weigh_values)(const CacheProduct&);
  /// To adjacent rows of floats.
  void (*widen)(const StoredRows&, float* out);
};

struct CacheKernels {
  RowKernels float32;
  RowKernels float16;
  RowKernels bfloat16;
  RowKernels int8;
  /// out = the sum of factors[i] * rows[i], for one or more rows of floats. Returns whether it is finite.
  bool (*combine_rows)(const float* factors, const StoredRows&, float* out);
  /// For weights that are stored in 16 bits.
  const struct NarrowTiles* float16_tiles;
  const NarrowTiles* bfloat16_tiles;
};

}  // namespace sardonyx::cpu
