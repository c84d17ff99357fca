#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

/// A warp's 16 rows of sums, in the layout of the tensor cores: lane l holds rows l / 4 and l / 4 + 8, and of
/// each tile of 8 columns, columns 2 (l % 4) and the next.
template <int kTiles>
struct Fragments {
  float sums[kTiles][4];

  /// Calls body(0 or 1 for this lane's upper or lower row, column, sum).
  template <class Body>
  SARDONYX_DEVICE void for_each(const Body& body) {
    SARDONYX_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
      SARDONYX_UNROLLED for (int i = 0; i < 4; ++i)
          body(i / 2, 8 * tile + 2 * (thread_index() % 4) + i % 2, sums[tile][i]);
    }
  }

  /// Adds the dot products of 16 rows of `left` with rows of `right`, whose depth is a multiple of 16.
  template <class T>
  SARDONYX_DEVICE void add_products(const T* left, const T* right, int pitch, int depth) {
    const int group = thread_index() % kWarp / 4;
    const int pair = 2 * (thread_index() % 4);
    if constexpr (kIsNarrow<T>) {
      const auto word = [&](const T* rows, int row, int column) {
        return *reinterpret_cast<const uint32_t*>(rows + (row + group) * pitch + column + pair);
      };
      for (int k = 0; k < depth; k += 16) {
        const uint32_t a[4] = {word(left, 0, k), word(left, 8, k), word(left, 0, k + 8),
                               word(left, 8, k + 8)};
        SARDONYX_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
          const uint32_t b[2] = {word(right, 8 * tile, k), word(right, 8 * tile, k + 8)};
          multiply_fragments(T{}, sums[tile], a, b);
        }
      }
    } else {
      for (int k = 0; k < depth; ++k) {
        for_each([&](int half, int column, float& sum) {
          sum += left[(group + 8 * half) * pitch + k] * right[column * pitch + k];
        });
      }
    }
  }
};

/// Attention with a running softmax, for at most kFeatures features of the values. Each warp owns 16 queries,
/// and the block takes the keys a tile at a time.
template <class T, int kFeatures>
class AttentionBlock {
 public:
  static constexpr int kQueries = AttentionJob::kQueries;
  static constexpr int kKeys = AttentionJob::kKeys;
  static constexpr int kPadding = AttentionJob::kPaddingBytes / sizeof(T);

  SARDONYX_DEVICE explicit AttentionBlock(const AttentionJob& job) : job_(job) {
    const int64_t blocks_of_head = (job.queries + kQueries - 1) / kQueries;
    const int64_t matrix = block_index() / blocks_of_head;
    sample_ = matrix / job.heads;
    head_ = matrix % job.heads;
    first_query_ = block_index() % blocks_of_head * kQueries;
    key_count_ = clamped<int64_t>(entry(job.key_counts, job.keys), 0, job.keys);
    query_start_ = entry(job.query_starts, 0);
  }

  SARDONYX_DEVICE void run() {
    const int depth = (job_.key_features + 15) / 16 * 16;
    const int pitch = depth + kPadding;
    constexpr int kKeyPitch = kKeys + kPadding;
    T* queries = static_cast<T*>(shared_memory());
    T* keys = queries + kQueries * pitch;
    T* weights = keys + kKeys * pitch;
    // A row for each feature.
    T* values = weights + kQueries * kKeyPitch;
    const int warp_row = thread_index() / kWarp * 16;

    stage(job_.query, first_query_, job_.queries, job_.key_features, kQueries, depth, queries, pitch, 1);
    Fragments<kFeatures / 8> mixed{};
    const int64_t end = end_key(lesser_of(first_query_ + kQueries, job_.queries) - 1);
    for (int64_t first = begin_key(first_query_); first < end; first += kKeys) {
      sync_block();
      stage(job_.key, first, end, job_.key_features, kKeys, depth, keys, pitch, 1);
      stage(job_.value, first, end, job_.value_features, kKeys, kFeatures, values, 1, kKeyPitch);
      sync_block();
      Fragments<kKeys / 8> scores{};
      scores.add_products(queries + warp_row * pitch, keys, pitch, depth);
      float decay[2];
      exponentiate(first, scores, decay);
      scores.for_each([&](int half, int column, float weight) {
        weights[row(half) * kKeyPitch + column] = cast_to<T>(weight);
      });
      mixed.for_each([&](int half, int, float& sum) { sum *= decay[half]; });
      sync_warp();
      mixed.add_products(weights + warp_row * kKeyPitch, values, kKeyPitch, kKeys);
    }
    finish(mixed);
  }

 private:
  SARDONYX_DEVICE int64_t entry(const AttentionJob::Counts& counts, int64_t fallback) const {
    constexpr int64_t kFar = int64_t{1} << 60;
    return counts.data ? clamped(counts.data[sample_ * counts.stride], -kFar, kFar) : fallback;
  }
  SARDONYX_DEVICE int64_t begin_key(int64_t query) const {
    return clamped<int64_t>(query_start_ + query - job_.keys_before, 0, key_count_);
  }
  SARDONYX_DEVICE int64_t end_key(int64_t query) const {
    return clamped<int64_t>(query_start_ + query + job_.keys_after + 1, 0, key_count_);
  }
  /// Among the block's queries.
  SARDONYX_DEVICE static int row(int half) {
    return thread_index() / kWarp * 16 + thread_index() % kWarp / 4 + 8 * half;
  }

  template <class Element = T>
  SARDONYX_DEVICE Element* matrix(const AttentionJob::View& view) const {
    return static_cast<Element*>(view.data) + sample_ * view.sample_stride +
           head_ / view.group * view.head_stride;
  }

  /// Copies a tile into shared memory, with zeros from position `end` and from feature `features` on.
  SARDONYX_DEVICE void stage(const AttentionJob::View& view, int64_t first, int64_t end, int features,
                             int rows, int columns, T* out, int row_pitch, int column_pitch) const {
    const T* in = matrix(view) + first * view.row_stride;
    const int packs = columns / kPack;
    for (int index = thread_index(); index < rows * packs; index += AttentionJob::kThreads) {
      const int position = index / packs;
      const int feature = index % packs * kPack;
      Pack<T> pack{};
      if (first + position < end && feature < features) {
        const T* source = in + position * view.row_stride + feature * view.column_stride;
        if (view.column_stride == 1 && feature + kPack <= features &&
            reinterpret_cast<uintptr_t>(source) % alignof(Pack<T>) == 0) {
          pack = *reinterpret_cast<const Pack<T>*>(source);
        } else {
          SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
            if (feature + i < features) pack.items[i] = source[i * view.column_stride];
          }
        }
      }
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i)
          out[position * row_pitch + (feature + i) * column_pitch] = pack.items[i];
    }
  }

  /// Turns dot products into exp(score - the greatest so far), and gives the factor for what was summed
  /// before.
  SARDONYX_DEVICE void exponentiate(int64_t first_key, Fragments<kKeys / 8>& scores, float (&decay)[2]) {
    const T* bias = job_.bias.data ? matrix(job_.bias) : nullptr;
    const bool* keep = job_.keep.data ? matrix<bool>(job_.keep) : nullptr;
    float greatest[2] = {greatest_[0], greatest_[1]};
    scores.for_each([&](int half, int column, float& score) {
      const int64_t query = first_query_ + row(half);
      const int64_t key = first_key + column;
      if (query >= job_.queries || key < begin_key(query) || key >= end_key(query)) {
        score = -kInfinity;
        return;
      }
      score *= job_.scale;
      if (job_.softcap != 0) score = job_.softcap * tanhf(score / job_.softcap);
      if (keep && !keep[query * job_.keep.row_stride + key * job_.keep.column_stride]) score = job_.fill;
      if (bias) score += cast_to<float>(bias[query * job_.bias.row_stride + key * job_.bias.column_stride]);
      greatest[half] = greater_of(greatest[half], score);
    });
    float shift[2];
    SARDONYX_UNROLLED for (int half = 0; half < 2; ++half) {
      for (int lanes = 1; lanes < 4; lanes *= 2)
        greatest[half] = greater_of(greatest[half], shuffle_xor(greatest[half], lanes));
      // A row that is wholly masked so far must stay zero, for a later tile may have its keys.
      shift[half] = greatest[half] == -kInfinity ? 0 : greatest[half];
      decay[half] = expf(greatest_[half] - shift[half]);
      greatest_[half] = greatest[half];
      total_[half] *= decay[half];
    }
    scores.for_each([&](int half, int, float& score) { total_[half] += score = expf(score - shift[half]); });
  }

  SARDONYX_DEVICE void finish(Fragments<kFeatures / 8>& mixed) {
    bool is_zero[2];
    SARDONYX_UNROLLED for (int half = 0; half < 2; ++half) {
      for (int lanes = 1; lanes < 4; lanes *= 2) total_[half] += shuffle_xor(total_[half], lanes);
      const int64_t query = first_query_ + row(half);
      is_zero[half] =
          begin_key(query) >= end_key(query) ||
          (greatest_[half] == -kInfinity ? job_.zeros_if_masked
                                         : job_.zeros_if_undefined && !(greatest_[half] < kInfinity));
    }
    T* out = matrix(job_.output);
    mixed.for_each([&](int half, int feature, float sum) {
      const int64_t query = first_query_ + row(half);
      if (query >= job_.queries || feature >= job_.value_features) return;
      out[query * job_.output.row_stride + feature * job_.output.column_stride] =
          cast_to<T>(is_zero[half] ? 0 : sum / total_[half]);
    });
  }

  const AttentionJob& job_;
  int64_t sample_;
  int64_t head_;
  int64_t first_query_;
  int64_t key_count_;
  int64_t query_start_;
  // Of this lane's two rows. The total is this lane's share.
  float greatest_[2] = {-kInfinity, -kInfinity};
  float total_[2] = {0, 0};
};

}  // namespace sardonyx::gpu
